#!lua
-- Commit a decision with all that it schedules, and claim the next one.
-- In: incarnation, seat, call number, whether to claim, role, decider lists, the bell that woke the caller, then, if
--     there is a decision: run id, token, verb, and either a note ('stuck', 'deferred') or, for 'commit', how many
--     events it saw, when it began, a note, and for each command: type, seq, attributes, n, and n further arguments.
--     The role is 'app', or 'shutdown', which goes on while its worker drains.
-- Out: 1 if the worker may claim, 0 if not, 2 for a repeat; the decision's fate; the next one: id, key, name, time,
--      history length, the index of the first event that no decision has seen, and some events from there on.
-- include: runs
local incarnation, seat, number, role = ARGV[1], ARGV[2], ARGV[3], ARGV[5]
local token = incarnation .. '.' .. seat .. '.' .. number
local deciding = K.deciding .. incarnation
local name, last, lease_end, order, draining, quiet = unpack(call('HMGET', K.worker .. incarnation,
  'name', 'call:' .. seat, 'until', 'order', 'draining', 'quiet'))
local CLOSES = {WorkflowExecutionCompleted = 'completed', WorkflowExecutionFailed = 'failed',
  WorkflowExecutionCanceled = 'cancelled', WorkflowExecutionContinuedAsNew = 'continued'}

local function deliver(id)
  local key, workflow, seen = unpack(call('HMGET', K.run .. id, 'key', 'name', 'seen'))
  return {id, key, workflow, now, call('LLEN', K.history .. id), tonumber(seen),
    call('LRANGE', K.history .. id, seen, seen + 199)}
end

if ARGV[4] == '1' and last and tonumber(number) <= tonumber(last) then
  local id = call('HGET', deciding, token)
  if id and call('HGET', K.run .. id, 'decision') == token then return {2, 'unknown', deliver(id)} end
  call('HDEL', deciding, token)
  return {2, 'unknown', {}}
end

-- Carry out one command, whose own arguments start at ARGV[at].
local function perform(id, key, kind, seq, at, count)
  local open = K.open .. id
  if kind == 'ActivityTaskScheduled' then
    if create_task(task_spec(ARGV, at + 2), ARGV[at], ARGV[at + 1], 'co_run', id, 'co_key', key, 'co_seq', seq) then
      call('HSET', open, seq, 'task ' .. ARGV[at])
      call('ZADD', K.timers, 'NX', whole(now + AUDIT_EVERY), 'audit ' .. id)
    else
      notify(id, key, 'ScheduleActivityTaskFailed',
        '"seq":' .. seq .. ',"error":' .. error_json('IdInUse', 'the id ' .. ARGV[at] .. ' is in use'), true)
    end
  elseif kind == 'TimerStarted' then
    call('HSET', open, seq, 'timer')
    set_timer('timer ' .. id .. ' ' .. seq, ARGV[at])
  elseif kind == 'TimerCanceled' then
    call('HDEL', open, seq)
    clear_timer('timer ' .. id .. ' ' .. seq)
  elseif kind == 'StartChildWorkflowExecutionInitiated' then
    local child = ARGV[at + 1]
    if start_run(ARGV, at + 1, 'parent', id, 'parent_key', key, 'parent_seq', seq) == 'started' then
      call('HSET', open, seq, ARGV[at] .. ' ' .. child)
      append(id, 'ChildWorkflowExecutionStarted', '"seq":' .. seq)
    else
      notify(id, key, 'StartChildWorkflowExecutionFailed',
        '"seq":' .. seq .. ',"error":' .. error_json('IdInUse', 'the id ' .. child .. ' is in use'), true)
    end
  elseif kind == 'ActivityTaskCancelRequested' or kind == 'RequestCancelExternalWorkflowExecutionInitiated' then
    local made, target = string.match(call('HGET', open, seq) or '', '^(%S+) (.*)$')
    if made == 'task' then
      local task = load_task(target)
      if task.key == key then cancel_task(task, 'unwanted') end
    elseif made and made ~= 'abandon' and is_open_child(target, key) then
      if made == 'terminate' then call('HSET', open, seq, 'cancelling ' .. target) end
      request_cancel(target)
    end
  elseif CLOSES[kind] == 'continued' then
    -- The id goes on under a new key, with a fresh history that starts with the signals nobody has read.
    local list, timeout, cancel = unpack(call('HMGET', K.run .. id, 'list', 'timeout', 'cancel'))
    call('HSET', K.run .. id, 'key', ARGV[at], 'seen', 0, 'note', '')
    wind_up(id, key, false)
    call('UNLINK', K.history .. id)
    open_history(id, list, ARGV[at + 1], timeout)
    for i = at + 2, at + count - 1 do append(id, 'WorkflowExecutionSignaled', ARGV[i]) end
    if cancel then append(id, 'WorkflowExecutionCancelRequested', '') end
  elseif CLOSES[kind] then
    close_run(id, CLOSES[kind], ARGV[at])
  end
end

local function commit(id, held, verb)
  local run = K.run .. id
  local decision, key, list, news, tries = unpack(call('HMGET', run, 'decision', 'key', 'list', 'news', 'tries'))
  call('HDEL', deciding, held)
  if decision ~= held then return 'stale' end
  if verb == 'handed_back' then
    queue_decision(id, list, true)
    return verb
  elseif verb ~= 'commit' then
    postpone_decision(id, ARGV[11], verb == 'stuck')
    return verb
  end

  local commands, at = {}, 14
  while at <= #ARGV do
    commands[#commands + 1] = at
    at = at + 4 + ARGV[at + 3]
  end
  local closing = #commands > 0 and CLOSES[ARGV[commands[#commands]]]
  if closing and news == '1' then
    queue_decision(id, list, true)
    return 'void'
  end
  if tries then
    call('HDEL', run, 'tries', 'stuck')
    call('ZREM', K.stuck, id)
  end
  call('HSET', run, 'decision', '', 'seen', ARGV[11], 'note', ARGV[13])
  -- Replay finds a decision's commands straight after it, so they are all written before any has an effect.
  append(id, 'DecisionTaskCompleted', '"seen":' .. ARGV[11] .. ',"now":' .. ARGV[12]
    .. ',"commands":' .. (#commands - (closing and 1 or 0)) .. ',"worker":' .. cjson.encode(name or ''))
  for _, i in ipairs(commands) do
    if not CLOSES[ARGV[i]] then append(id, ARGV[i], ARGV[i + 2]) end
  end
  if news == '1' then queue_decision(id, list) end
  for _, i in ipairs(commands) do perform(id, key, ARGV[i], ARGV[i + 1], i + 4, tonumber(ARGV[i + 3])) end
  return 'committed'
end

local fate = ARGV[8] and commit(ARGV[8], ARGV[9], ARGV[10]) or ''
local open = name and tonumber(lease_end) > now and (role == 'shutdown' or not (order or draining or quiet))
local claimed = {}
if open and ARGV[4] == '1' then
  call('HSET', K.worker .. incarnation, 'call:' .. seat, number)
  for _, list in ipairs(split(ARGV[6])) do
    for _ = 1, 200 do
      local id = not claimed[1] and call('LPOP', K.decisions .. list)
      if not id then break end
      if call('HGET', K.run .. id, 'decision') == 'queued' then
        call('HSET', K.run .. id, 'decision', token)
        call('HSET', deciding, token, id)
        claimed = deliver(id)
      end
    end
  end
end
if ARGV[7] ~= '' and call('EXISTS', K.decisions .. string.sub(ARGV[7], #K.decision_bell + 1)) == 1 then
  ring(ARGV[7])
end
return {open and 1 or 0, fate, claimed}
