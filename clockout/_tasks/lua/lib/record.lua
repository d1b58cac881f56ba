-- A task's record. Only this file and record.py know how it is stored.
--
-- `task:<id>` is one string of three lines, whose columns have tabs between them:
--
--     <kind><when it was created>[ run id, run key, seq, lane, unique key, order, follows, and three keys in words]
--     list, activity, keep_result, keep_failure, schedule_to_start, schedule_to_close, flow options, schema, options
--     its input
--
-- The second line is the same for all tasks of one activity and set of options. A task that has ended gains a line
-- before these, `<how><when it ended>, how long it ran, worker`, and a line after them, with its result or its error.
--
-- Most tasks need no more. Two hashes lie beside the record of any other, and its kind then says so.
-- `task-state:<id>` has what has changed since it was created. `task-data:<id>` has what may be large: its details, its
-- last error, its earlier attempts, and an input or output that is too large for the record, whose line is then blank.
--
-- A claim writes to none of these. It is an entry of `running:<list>`: the token, both clocks, and the worker's name.

-- The kinds. A plain task has nothing to be checked at its claim or to be done at its end.
PLAIN = 'p'
WITH_RULES = 'r'
WITH_STATE = 's'

ENDED_AS = {c = 'completed', f = 'failed', t = 'timed_out', x = 'cancelled'}
LETTER_OF = {completed = 'c', failed = 'f', timed_out = 't', cancelled = 'x'}

-- What a loaded task may have. The assembler refuses any other name after `task.`, and in `f(task, {...})`.
TASK_FIELDS = {
  'id', 'record', 'body',  -- `body` is where its three lines begin in its `record`.
  -- The record's columns. `follows` is the id of the unique task whose result a run's task waits for.
  'kind', 'created', 'run_id', 'run_key', 'seq', 'lane', 'unique', 'order', 'follows', 'limit_key', 'rate_key',
  'order_key', 'list', 'name', 'keep_result', 'keep_failure', 'start_within', 'close_within', 'flow_options', 'ended',
  'claim', 'claimed_at', 'claimed_now', 'claimed_by',  -- Its claim: the token, both clocks, and the worker's name.
  'has_left',  -- Its claim's attempt is known to be over. This is never stored.
  -- All the rest is state.
  'status', 'reason', 'note', 'queued_at', 'run_at', 'at_front',  -- How it waits, why, and since or until when.
  'worker', 'started', 'attempts', 'failures', 'deferrals',  -- Its last attempt, and how many it has had.
  'first_started',  -- When the first attempt that failed began, for a `Retry` that has a `within`.
  'cancel', 'pending_failure',  -- Why it has been asked to stop; and a failure that its next claim is to store.
  'start_by',  -- Its schedule_to_start deadline, which holds again if the attempt never begins.
  'deaths', 'losses', 'group_size',  -- Crashes that it may have caused, and how many tasks may now run with it.
  'batch_size',  -- The most that its batch may have, since a larger one has failed.
  'requirement', 'parked_in', 'is_held',  -- The code that it waits for, and where; or that its run is halted.
  'secret', 'open_until', 'heartbeat_within',  -- For a task that is left open for its token.
  'latest_due', 'twin_at',  -- Under `Unique`: the end of its debounce, and the claim that freed its key.
  'has_values',  -- Its input or its result is large, and stored apart.
  'chunk_token', 'chunk_attempt', 'chunks',  -- The last claim that emitted, its attempt, and how many chunks it has.
  'round', 'readers',  -- Its run's `round` at its first chunk; and the followers whose runs get its chunks.
  'is_watched', 'is_awaited',  -- A client waits for its end; a caller outside any run wants it.
}

-- Each task is loaded once in a call, so that all who change it change the same table.
loaded_tasks = {}

function task_keys(ids)
  local keys = {}
  for i = 1, #ids do keys[i] = Key.task .. ids[i] end
  return keys
end

function task_exists(id)
  return call('EXISTS', Key.task .. id) == 1
end

function parse_record(id, record)
  local status, body, ended, took, worker = ENDED_AS[string.sub(record, 1, 1)], 1
  if status then ended, took, worker, body = string.match(record, '^.(%d+)\t(%d*)\t([^\n]*)\n()') end
  local kind, created, own, list, name, keep_result, keep_failure, start_within, close_within, flow_options =
    string.match(record, '^(.)(%d+)([^\n]*)\n([^\t]*)\t([^\t]*)\t(%d*)\t(%d*)\t(%d*)\t(%d*)\t([^\t]*)', body)
  if not kind then return false end
  local task = {id = id, record = record, body = body, kind = kind, status = 'queued', created = created, list = list,
    name = name, keep_result = tonumber(keep_result), keep_failure = tonumber(keep_failure),
    start_within = tonumber(start_within), close_within = tonumber(close_within),
    flow_options = flow_options ~= '' and flow_options}
  if own ~= '' then
    local run_id, run_key, seq, lane, unique, order, follows, limit_key, rate_key, order_key = string.match(own,
      '^\t([^\t]*)\t([^\t]*)\t(%d*)\t([^\t]*)\t([^\t]*)\t([^\t]*)\t([^\t]*)\t([^\t]*)\t([^\t]*)\t(.*)$')
    if order ~= '' then task.order, task.order_key = order, order_key end
    if run_id ~= '' then task.run_id, task.run_key, task.seq = run_id, run_key, seq end
    task.lane, task.unique, task.follows = lane ~= '' and lane, unique ~= '' and unique, follows ~= '' and follows
    task.limit_key, task.rate_key = limit_key ~= '' and limit_key, rate_key ~= '' and rate_key
  end
  local state = kind == WITH_STATE and call('HGETALL', Key.task_state .. id)
  for i = 1, state and #state or 0, 2 do task[state[i]] = state[i + 1] ~= '' and state[i + 1] end
  if status then
    task.status, task.ended, task.worker = status, ended, worker ~= '' and worker
    task.started = took ~= '' and ended - took
  end
  return task
end

function claim_entry(token, worker_name, time)
  return string.format('%s %d %d %s', token, time or micros_now(), now, worker_name)
end

-- Returns the token, the wall clock, the steady clock and the worker's name.
function parse_claim_entry(entry)
  return string.match(entry, '^(%S+) (%d+) (%d+) (.*)$')
end

-- A task, or false if there is none. Give its `record` and its `entry` in `running:` if they have been read already.
-- Its `status` is queued, delayed, parked, open (left so, for its token), running, or how it has ended.
function load_task(id, record, entry)
  local task = loaded_tasks[id]
  if task then return task end
  record = record or call('GET', Key.task .. id)
  if not record then return false end
  task = parse_record(id, record)
  if not task then return false end
  if entry == nil and task.status == 'queued' then entry = call('HGET', Key.running .. task.list, id) end
  if entry and not task.ended then
    task.status, task.claim, task.claimed_at, task.claimed_now, task.claimed_by = 'running', parse_claim_entry(entry)
  end
  loaded_tasks[id] = task
  return task
end

function is_waiting(task)
  return not (task.ended or task.claim)
end

function mark_as_having_state(task)
  if task.kind ~= WITH_STATE then
    task.kind = WITH_STATE
    call('SETRANGE', Key.task .. task.id, whole(task.body - 1), WITH_STATE)
  end
end

-- Store these fields of a task that has not ended. False clears one, and a number comes back as text.
function update_task(task, changes)
  local words = {}
  for name, value in pairs(changes) do
    value = value == true and '1' or type(value) == 'number' and whole(value) or value
    if (task[name] or false) ~= value then
      task[name], words[#words + 1], words[#words + 2] = value, name, value or ''
    end
  end
  if not words[1] then return end
  mark_as_having_state(task)
  call('HSET', Key.task_state .. task.id, unpack(words))
end

-- `name` is details, error, or `attempt <number>`.
function task_data(task, name)
  return task.kind == WITH_STATE and call('HGET', Key.task_data .. task.id, name)
end

function set_task_data(task, name, value)
  if value then
    mark_as_having_state(task)
    call('HSET', Key.task_data .. task.id, name, value)
  elseif task.kind == WITH_STATE then
    call('HDEL', Key.task_data .. task.id, name)
  end
end

-- Its three lines, as a worker gets them: with a large input in its place.
function whole_call(task)
  local call_lines = task.ended and string.match(task.record, '^[^\n]*\n[^\n]*\n[^\n]*', task.body) or task.record
  return string.sub(call_lines, -1) == '\n' and call_lines .. task_data(task, 'input') or call_lines
end

-- The second line of a record, and where its line break is; or nothing. The input begins after that.
function shared_line_of(record)
  local start = string.find(record, '\n', 1, true)
  if start and ENDED_AS[string.sub(record, 1, 1)] then start = string.find(record, '\n', start + 1, true) end
  local last = start and string.find(record, '\n', start + 1, true)
  return last and string.sub(record, start + 1, last - 1), last
end

function name_in_shared_line(shared)
  return string.match(shared, '^[^\t]*\t([^\t]*)') or ''
end

-- The result or the error of a task that has ended, as JSON.
function output_of(task)
  local line = string.match(task.record, '^[^\n]*\n[^\n]*\n[^\n]*\n(.*)$', task.body)
  return line ~= '' and line or task_data(task, 'output')
end

-- The second line, from its columns. Python writes it for all but a migrated task.
function shared_line(columns)
  return table.concat(columns, '\t')
end

function hold_for_task(task, reference)
  if not task.has_values then disown(Key.task .. task.id, KEPT_FOR_READERS) end  -- Those of the id's last task.
  hold_values(Key.task .. task.id, reference)
  update_task(task, {has_values = true})
end

-- `shared` is the second line, and `own` has any of the first line's columns. Returns the task.
function write_task(id, shared, input, own, created)
  local first = WITH_RULES .. whole(created or micros_now())
  if own then
    first = table.concat({first, own.run_id or '', own.run_key or '', own.seq or '', own.lane or '', own.unique or '',
      own.order or '', own.follows or '', own.limit_key or '', own.rate_key or '', own.order_key or ''}, '\t')
  end
  local line = input
  if #input > Const.most_in_record then
    call('HSET', Key.task_data .. id, 'input', input)
    first, line = WITH_STATE .. string.sub(first, 2), ''
  elseif not own and string.find(shared, '^[^\t]*\t[^\t]*\t\t%d*\t\t\t\t') then
    first = PLAIN .. string.sub(first, 2)
  end
  local record = first .. '\n' .. shared .. '\n' .. line
  call('SET', Key.task .. id, record)
  loaded_tasks[id] = nil
  local task = load_task(id, record, false)
  if string.find(input, Const.start_of_large, 1, true) then hold_for_task(task, input) end
  return task
end

-- The short way, for new tasks with small inputs and nothing of their own. Returns false if any of them is there.
function write_plain_tasks(ids, shared, inputs, has_rules)
  local start, words = (has_rules and WITH_RULES or PLAIN) .. whole(micros_now()) .. '\n' .. shared .. '\n', {}
  for i = 1, #ids do words[2 * i - 1], words[2 * i] = Key.task .. ids[i], start .. inputs[i] end
  return call('MSETNX', unpack(words)) == 1
end

-- Whether this is the record of a plain task that has not ended. `list` ends in a tab.
function is_plain_record(record, list)
  return string.byte(record) == 112 and string.sub(record, 19, 18 + #list) == list
end

-- Whether this is the record of a task that would be plain, but that it has waited in a lane.
function is_plain_but_for_lane(record)
  return string.find(record, '^r%d+\t\t\t\t[^\t]*\t\t\t[^\n]*\n[^\t]*\t[^\t]*\t\t%d*\t\t\t')
end

-- The order of a task that would be plain, but that it has one; or false.
function order_of_plain(record, list)
  local order, on = string.match(record, '^r%d+\t\t\t\t\t\t([^\t]+)[^\n]*\n([^\t]*)\t[^\t]*\t\t%d*\t\t\t')
  return on == list and order
end

-- The first line of an ended task's record, with its line break.
function ending_line(status, started, worker, ended)
  ended = ended or micros_now()
  local took = started and whole(math.max(ended - started, 0)) or ''
  return string.format('%s%d\t%s\t%s\n', LETTER_OF[status], ended, took, worker or '')
end

-- Returns how a record says that its task ended, and when; or nothing.
function ending_in(record)
  local status = ENDED_AS[string.sub(record or '', 1, 1)]
  return status, status and tonumber(string.match(record, '^.(%d+)'))
end

-- For the record of a task that has ended.
function is_kept_by_default(record, list)
  return string.match(record, '^[^\n]*\n[^\n]*\n([^\t]*)\t[^\t]*\t\t') == list
end

-- From here on its claim cannot settle it. That stays on its worker's books until `drop_claim`.
function void_claim(task)
  call('HDEL', Key.running .. task.list, task.id)
  task.claim, task.status = false, 'queued'
end

-- The task is then kept for so many seconds.
function write_ending(task, status, output, keep, ended)
  local id = task.id
  if task.claim then void_claim(task) end
  if string.find(output, Const.start_of_large, 1, true) then hold_for_task(task, output) end
  if #output > Const.most_in_record then
    set_task_data(task, 'output', output)
    output = ''
  end
  local first = ending_line(status, task.claimed_at or task.started, task.claimed_by or task.worker, ended)
  local record = first .. task.kind .. string.sub(task.record, 2) .. '\n' .. output
  call('SET', Key.task .. id, record, 'EX', whole(keep))
  if task.kind == WITH_STATE then
    call('HDEL', Key.task_state .. id, 'status', 'is_watched', 'twin_at', 'start_by', 'reason')
    if task.failures then call('HDEL', Key.task_data .. id, 'error') end  -- Its attempt has that too.
    call('EXPIRE', Key.task_state .. id, whole(keep))
    call('EXPIRE', Key.task_data .. id, whole(keep))
    if task.has_values then watch_holder(Key.task .. id) end
    if task.chunk_attempt then end_stream(Key.task_stream .. id, whole(keep)) end
  end
  task.record, task.body, task.status, task.ended = record, #first + 1, status, ended or micros_now()
end

function keep_task_for(id, seconds)
  for _, prefix in ipairs({Key.task, Key.task_state, Key.task_data, Key.task_stream}) do
    call('EXPIRE', prefix .. id, seconds, 'GT')
  end
end

-- Undo `write_ending`, and forget all that its attempts have left but their record, details and chunks.
function reopen_task(task)
  local id, attempts = task.id, task.attempts
  local kept = {attempts = attempts or false, lane = task.lane or false, flow_options = task.flow_options,
    limit_key = task.limit_key or false, rate_key = task.rate_key or false, run_at = task.run_at or false,
    order = task.order or false, order_key = task.order_key or false,
    worker = task.worker or false, has_values = task.has_values or false, chunk_attempt = task.chunk_attempt or false}
  set_task_data(task, 'output', false)
  set_task_data(task, 'error', false)
  local record = string.match(task.record, '^[^\n]*\n[^\n]*\n[^\n]*', task.body)
  call('SET', Key.task .. id, task.kind .. string.sub(record, 2))
  call('DEL', Key.task_state .. id)
  call('PERSIST', Key.task_data .. id)
  call('PERSIST', Key.task_stream .. id)
  loaded_tasks[id] = nil
  task = load_task(id)
  update_task(task, kept)
  return task
end

function erase_task(task)
  local id = task.id
  if task.claim then void_claim(task) end
  if task.kind == WITH_STATE then call('UNLINK', Key.task_state .. id, Key.task_data .. id, Key.task_stream .. id) end
  if task.has_values then let_go(Key.task .. id) end
  call('DEL', Key.task .. id)
  loaded_tasks[id], task.ended = nil, task.ended or micros_now()
end

-- For tasks that have ended.
function erase_tasks(ids, records)
  local keys = task_keys(ids)
  for i = 1, #ids do
    if string.find(records[i], '^[^\n]*\n' .. WITH_STATE) then
      keys[#keys + 1], keys[#keys + 2] = Key.task_state .. ids[i], Key.task_data .. ids[i]
      keys[#keys + 1] = Key.task_stream .. ids[i]
      let_go(Key.task .. ids[i])
    end
  end
  if keys[1] then call('UNLINK', unpack(keys)) end
end
