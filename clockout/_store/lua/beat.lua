#!lua flags=allow-oom
-- Renew a worker's lease, do the fleet's upkeep, and tell the worker what it needs to know.
-- In: incarnation, the gap that counts as an outage, whether it is draining, its running periodic tasks (JSON),
--     how many those are, and its decider lists.
-- Out: 'gone' (join again), 'displaced' (its name was taken) or 'ok'; the wait until the next timer; flags;
--      the timeout of its order; triples of id, token and reason for the attempts that should stop.
-- include: upkeep
local incarnation = ARGV[1]
local worker = K.worker .. incarnation
local name, lease, lists, order, order_run, order_timeout, quiet, concurrency = unpack(call('HMGET', worker,
  'name', 'lease', 'lists', 'order', 'order_run', 'order_timeout', 'quiet', 'concurrency'))
local leased = name and call('ZSCORE', K.leases, incarnation)
if leased then
  call('ZADD', K.leases, now + lease, incarnation)
  call('HSET', worker, 'until', now + lease, 'periodic', ARGV[4], 'ticking', ARGV[5])
  if ARGV[3] == '1' then call('HSET', worker, 'draining', 1) end
end

local flags, revoked = {}, {}
local function flag(word, holds)
  if holds then flags[#flags + 1] = word end
end

flag('recovering', recover_the_dead(tonumber(ARGV[2])))
local wait = fire_timers()

if order then
  local state, run = order_state(order, incarnation), call('HMGET', K.run .. order_run, 'status', 'key')
  if state == 'ordered' and (run[1] ~= 'running' or run[2] ~= order) then
    withdraw_order(order, incarnation)
    order = false
  end
  -- No activity will bring the order to a worker that was given up for lost.
  flag('retire', order and state ~= 'ordered' and state ~= 'accepted')
end
if not leased then
  for i, claim in ipairs(cjson.decode(call('HGET', worker, 'revoked') or '{}')) do
    revoked[i] = {claim.id, claim.token, 'revoked'}
  end
  flag('quiet', quiet)
  return {'gone', wait, flags, order_timeout or '', revoked}
end

for _, list in ipairs(split(ARGV[6])) do
  if call('EXISTS', K.decisions .. list) == 1 then
    ring(K.decision_bell .. list)
    flag('decisions ' .. list, true)
  end
end

local suspended = call('EXISTS', K.suspended) == 1
flag('quiet', quiet or suspended)
flag('ordered', order)
flag('orders', call('EXISTS', K.queue .. C.own_list .. incarnation) == 1)
flag('deciding', call('EXISTS', K.deciding .. incarnation) == 1)
for _, list in ipairs(split(lists)) do
  if call('EXISTS', K.isolated .. list) == 1 then
    flag('suspects', true)
    -- With one slot in each child, every task runs alone anyway.
    if concurrency == '1' then call('LMOVE', K.isolated .. list, K.queue .. list, 'RIGHT', 'LEFT') end
  end
  if call('EXISTS', K.queue .. list) == 1 then
    ring(K.task_bell .. list)
    flag('tasks', true)
  end
  if prune(K.finished .. list) or prune(K.failed .. list) then wait = 0 end
end
call('EXPIRE', K.types .. 'activity', 90 * 86400)
call('EXPIRE', K.types .. 'workflow', 90 * 86400)

local running = 0
for _, claim in ipairs(claims_of(incarnation)) do
  if claim.list ~= C.own_list .. incarnation then
    running = running + 1
    local task = load_task(claim.id)
    local reason = task.cancel
    if task.claim ~= claim.token then
      reason = 'revoked'
    elseif task.execution ~= claim.token then
      -- Most tasks end before anybody could look, so ours get RQ's execution records only now.
      call('HSET', K.job .. claim.id, 'co_execution', claim.token)
      add_execution(claim.id, claim.token, name)
    end
    if reason then revoked[#revoked + 1] = {claim.id, claim.token, reason} end
  end
end
flag('running', running > 0)

if call('HGET', K.names, name) ~= incarnation then return {'displaced', wait, flags, order_timeout or '', revoked} end
local rq_worker = K.rq_worker .. name
if call('HEXISTS', rq_worker, 'birth') == 0 then return {'gone', wait, flags, order_timeout or '', revoked} end
call('HSET', rq_worker, 'last_heartbeat', rq_now(),
  'state', running > 0 and 'busy' or (quiet or suspended) and 'suspended' or 'idle')
call('PEXPIRE', rq_worker, lease + 60000)
return {'ok', wait, flags, order_timeout or '', revoked}
