-- A run's history, and the scheduling of its decisions.
-- A run's `decision` is '' (none due), 'queued', 'waiting' (for a timer, after a failed one) or a decider's token.
-- include: base

-- `attributes` is the inside of a JSON object. It is spliced in as text, since cjson would damage a payload.
local function append(run, kind, attributes)
  return call('RPUSH', K.history .. run,
    '{"type":"' .. kind .. '","time":' .. whole(now) .. (attributes == '' and '' or ',') .. attributes .. '}')
end

local function queue_decision(run, list, front)
  call('HSET', K.run .. run, 'decision', 'queued', 'news', '')
  call(front and 'LPUSH' or 'RPUSH', K.decisions .. list, run)
  ring(K.decision_bell .. list)
end

-- Record an event for the run with this id and key, if it is still open. With `wake`, a decision follows.
local function notify(run, key, kind, attributes, wake)
  local state = call('HMGET', K.run .. run, 'status', 'key', 'decision', 'list')
  if state[1] ~= 'running' or state[2] ~= key then return false end
  append(run, kind, attributes)
  if wake and state[3] == '' then
    queue_decision(run, state[4])
  elseif wake and state[3] ~= 'queued' then
    call('HSET', K.run .. run, 'news', 1)
  end
  return true
end

-- Try a decision again later, saying why. A stuck run's wait doubles each time. That of one which found no code grows
-- slowly, since a decider that has the code may just have lost the draw.
local function postpone_decision(run, note, stuck)
  local tries = call('HINCRBY', K.run .. run, 'tries', 1)
  call('HSET', K.run .. run, 'decision', 'waiting', 'note', note, 'stuck', stuck and 1 or '')
  call('ZADD', K.stuck, 'NX', now, run)
  set_timer('decide ' .. run, math.min(stuck and 1000 * 2 ^ math.min(tries - 1, 5) or 50 * tries, 30000))
end

local function resume_decision(run)
  local state = call('HMGET', K.run .. run, 'decision', 'list')
  clear_timer('decide ' .. run)
  if state[1] == 'waiting' then queue_decision(run, state[2]) end
end

-- Delete what a closed run left behind.
local function forget_run(id)
  local status = call('HGET', K.run .. id, 'status')
  for _, closed in ipairs({'completed', 'failed', 'timed_out', 'cancelled', 'terminated'}) do
    call('ZREM', K.runs .. closed, id)
  end
  if status then call('UNLINK', K.run .. id, K.history .. id, K.results .. id) end
  clear_timer('forget ' .. id)
end
