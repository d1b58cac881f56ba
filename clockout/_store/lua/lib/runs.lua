-- Starting and closing runs. `open:<id>` maps the seq of each unfinished command to what it made:
-- 'timer', 'task <id>' or '<child policy> <id>'.
-- include: tasks
local RUN_EVENTS = {completed = 'Completed', failed = 'Failed', timed_out = 'TimedOut', cancelled = 'Canceled',
  terminated = 'Terminated'}

local AUDIT_EVERY = 60000

local function open_history(id, list, attributes, timeout)
  append(id, 'WorkflowExecutionStarted', attributes)
  queue_decision(id, list)
  if timeout ~= '0' then set_timer('timeout ' .. id, timeout) end
end

-- Takes the seven arguments that `runs.run_spec` writes, starting at `words[at]`, then fields for the run's hash.
-- Returns 'started', or what holds the id: 'run' or 'task'.
local function start_run(words, at, ...)
  local id, key, name, list, attributes, timeout, keep = unpack(words, at, at + 6)
  local old = call('HMGET', K.run .. id, 'status', 'first_key')
  if old[2] == key then return 'started' end
  if old[1] == 'running' then return 'run' end
  if call('EXISTS', K.job .. id) == 1 then return 'task' end
  if old[1] then forget_run(id) end
  call('HSET', K.run .. id, 'format', C.format, 'name', name, 'key', key, 'first_key', key, 'status', 'running',
    'list', list, 'started', now, 'seen', 0, 'timeout', timeout, 'keep', keep, ...)
  call('ZADD', K.runs .. 'running', clock[1] * 1000000 + clock[2], id)
  call('SADD', K.decider_lists, list)
  open_history(id, list, attributes, timeout)
  return 'started'
end

local function request_cancel(id)
  local state = call('HMGET', K.run .. id, 'status', 'key', 'cancel')
  if state[1] == 'running' and not state[3] then
    call('HSET', K.run .. id, 'cancel', 1)
    notify(id, state[2], 'WorkflowExecutionCancelRequested', '', true)
  end
end

local function is_open_child(child, parent_key)
  local state = call('HMGET', K.run .. child, 'status', 'parent_key')
  return state[1] == 'running' and state[2] == parent_key
end

local close_run

-- Stop whatever a run still has going. Children that are cleaning up after a cancellation yield only to `force`.
local function wind_up(id, key, force)
  local flat = call('HGETALL', K.open .. id)
  call('DEL', K.open .. id)
  for i = 1, #flat, 2 do
    local kind, target = string.match(flat[i + 1], '^(%S+) ?(.*)$')
    if kind == 'timer' then
      clear_timer('timer ' .. id .. ' ' .. flat[i])
    elseif kind == 'task' then
      local task = load_task(target)
      if task.key == key then cancel_task(task, 'unwanted') end
    elseif kind == 'request_cancel' and is_open_child(target, key) then
      request_cancel(target)
    elseif (kind == 'terminate' or (kind == 'cancelling' and force)) and is_open_child(target, key) then
      close_run(target, 'terminated', error_json('Terminated', 'its parent run closed'))
    end
  end
  call('ZREM', K.timers, 'timeout ' .. id, 'decide ' .. id, 'audit ' .. id)
  call('ZREM', K.stuck, id)
end

-- `payload` is the result or the error, as JSON.
function close_run(id, status, payload)
  local run = K.run .. id
  local key, keep, parent, parent_key, seq =
    unpack(call('HMGET', run, 'key', 'keep', 'parent', 'parent_key', 'parent_seq'))
  local attribute = (status == 'completed' and '"result":' or '"error":') .. payload
  append(id, 'WorkflowExecution' .. RUN_EVENTS[status], attribute)
  call('HSET', run, 'status', status, 'closed', now, 'decision', '', 'note', '', 'stuck', '')
  if status ~= 'completed' then call('HSET', run, 'error', payload) end
  wind_up(id, key, status == 'terminated')
  call('ZADD', K.runs .. status, call('ZSCORE', K.runs .. 'running', id) or 0, id)
  call('ZREM', K.runs .. 'running', id)
  add_result(id, tonumber(keep), 'type', status == 'completed' and 1 or 2, 'json', status == 'completed' and payload or '')
  call('EXPIRE', run, keep)
  call('EXPIRE', K.history .. id, keep)
  set_timer('forget ' .. id, keep * 1000)
  if parent and notify(parent, parent_key, 'ChildWorkflowExecution' .. RUN_EVENTS[status],
    '"seq":' .. seq .. ',' .. attribute, true) then
    call('HDEL', K.open .. parent, seq)
  end
end
