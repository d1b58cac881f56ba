local rows, bytes_left = {}, 4 * 2 ^ 20

-- The last line of the traceback that is not a library's, or else its very last.
local function line_of(traceback)
  local last, own
  for file, number in string.gmatch(traceback, 'File "([^"\n]*)", line (%d+)') do
    last = string.match(file, '[^/]*$') .. ':' .. number
    if not (string.find(file, '-packages/', 1, true) or string.find(file, '/lib/python', 1, true)) then own = last end
  end
  return own or last
end

-- Whether it may have all the values, which Python then makes sure of. RQ compresses a job that it saves again.
local function may_match(input)
  if string.sub(input.data or '', 1, 1) ~= '[' then return true end
  for _, text in ipairs(args.texts) do
    if not (string.find(input.data, text, 1, true) or string.find(input.options or '', text, 1, true)) then
      return false
    end
  end
  return true
end

local function examine(id)
  local task = Task.try_read(id, 'status', 'name', 'native', 'task_list', 'outcome', 'secret', 'enqueued_at',
    'started_at', 'ended_at', 'run_id')
  if not task.status then return end
  local name = task.native and task.name or string.match(task.name or '', '^[^(]*')
  local is_waiting = task.status == 'queued' or task.status == 'scheduled'
  local time = (is_waiting and task.enqueued_at or task.status == 'started' and task.started_at or task.ended_at) or ''
  if (args.name and name ~= args.name) or (args.since and time < args.since)
    or (args.before and time >= args.before) then
    return
  end
  local input = {}
  if args.wants_input then
    local stored = Task.read(id, 'data', 'options')
    bytes_left = bytes_left - #(stored.data or '')
    if not (task.native and may_match(stored)) then return end
    input = stored
  end
  local stored = args.wants_error and task.status ~= 'finished' and Task.get(id, 'error')
  local is_read, failure = pcall(cjson.decode, stored or '{}')
  bytes_left = bytes_left - 4 * #(stored or '')
  failure = is_read and failure or {}
  rows[#rows + 1] = Row({id = id, stored_status = task.status, outcome = task.outcome, is_rq_job = not task.native,
    is_left_open = task.secret and is_left_open(id), name = name, task_list = task.task_list,
    time = time, error = failure.type, message = failure.message,
    line = failure.traceback and line_of(failure.traceback), data = input.data, options = input.options,
    run_id = task.run_id})
end

local reached = 0
while reached < #args.ids and bytes_left > 0 do
  reached = reached + 1
  examine(args.ids[reached])
end
return Examined({reached = reached, rows = rows})
