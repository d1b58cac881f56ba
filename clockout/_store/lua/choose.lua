#!lua flags=allow-oom
-- Choose workers and, in the same step, reserve them, quiet them or resume them.
-- In: action ('plan', 'retire', 'quiet' or 'resume'), the selection (JSON), the key and id of the shutdown run
--     (otherwise a nonce and ''), and the round: 'first', or the incarnation of a withdrawn worker to replace.
-- Out: JSON: `outcome` ('ok', 'too_few', 'keep', 'unknown', 'expired' or 'closed'), `wanted`, `eligible` (how many),
--      `names` (some of them, for a message) and `chosen`.
-- include: choice
local action, selection, key, run, round = ARGV[1], cjson.decode(ARGV[2]), ARGV[3], ARGV[4], ARGV[5]
local request = K.request .. key
local before = action == 'retire' and call('HGET', request, 'round:' .. round) or answered(key)
if before then return before end

if action == 'retire' then
  local state = call('HMGET', K.run .. run, 'status', 'key', 'started')
  if state[1] ~= 'running' or state[2] ~= key then return '{"outcome":"closed"}' end
  if round == 'first' and now - state[3] > 60000 then return '{"outcome":"expired"}' end
end

local fleet, eligible = survey(selection)
local candidates = {}
for _, worker in ipairs(eligible) do
  local fits = true
  if action == 'quiet' or action == 'resume' then
    fits = selection.workers or (action == 'resume') == (worker.quiet ~= false)
  elseif round ~= 'first' then
    fits = call('HEXISTS', request, worker.id .. ':state') == 0
  end
  if fits then candidates[#candidates + 1] = worker end
end

local wanted = selection.count or (selection.workers and #selection.workers) or #candidates
if selection.to and action == 'resume' then
  wanted = math.max(selection.to - (#eligible - #candidates), 0)
elseif selection.to then
  wanted = math.max((action == 'quiet' and #candidates or #eligible) - selection.to, 0)
end
if round ~= 'first' then wanted = math.min(wanted, 1) end

local reply = {outcome = 'ok', wanted = wanted, eligible = #candidates, names = {}, chosen = {}}
if wanted > #candidates then
  reply.outcome = selection.workers and 'unknown' or 'too_few'
elseif selection.keep and wanted > 0 and #eligible - wanted < selection.keep then
  reply.outcome = 'keep'
end
if reply.outcome ~= 'ok' then
  for i = 1, selection.workers and #candidates or math.min(#candidates, 10) do reply.names[i] = candidates[i].name end
  return cjson.encode(reply)
end

for i, worker in ipairs(pick(fleet, candidates, wanted)) do
  reply.chosen[i] = {incarnation = worker.id, name = worker.name, host = worker.host, lease = worker.lease / 1000,
    running = worker.running, last_of = worker.last_of, empties_host = worker.empties}
  if action == 'retire' then
    call('HSET', K.worker .. worker.id, 'order', key, 'order_run', run, 'order_timeout', selection.timeout or '')
    call('HSET', request, worker.id .. ':state', 'ordered')
  elseif action ~= 'plan' then
    if action == 'quiet' then call('HSET', K.worker .. worker.id, 'quiet', 1) end
    if action == 'resume' then call('HDEL', K.worker .. worker.id, 'quiet') end
    ring(K.worker_bell .. worker.id)
  end
end
reply = cjson.encode(reply)
if action == 'retire' then
  call('HSET', request, 'round:' .. round, reply)
  call('EXPIRE', request, 2 * WEEK)
elseif action ~= 'plan' then
  answer(key, reply)
end
return reply
