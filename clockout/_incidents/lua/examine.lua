local rows, bytes_left = {}, 2 ^ 20

-- The last line of the traceback that is not a library's, or else its very last. Python opens a sealed one.
local function line_of(traceback)
  if string.find(traceback, Const.sealed_text, 1, true) == 1 then return traceback end
  if string.sub(traceback, 1, #Const.compressed_text) == Const.compressed_text then
    return string.match(traceback, '^[^:]*:(.*):')
  end
  local last_file, last_number, own_file, own_number
  for file, number in string.gmatch(traceback, 'File "([^"\n]*)", line (%d+)') do
    last_file, last_number = file, number
    if not (string.find(file, '-packages/', 1, true) or string.find(file, '/lib/python', 1, true)) then
      own_file, own_number = file, number
    end
  end
  local file = own_file or last_file
  return file and (string.match(file, '^.*/(.*)$') or file) .. ':' .. (own_number or last_number)
end

local function examine(id)
  local task = load_task(id)
  local found = task or load_job(id)
  if not found then return end
  local name = task and task.name or name_of_job(found.name)
  local is_started = found.status == 'running' or found.status == 'open'
  local time = tonumber(found.ended or is_started and (found.claimed_at or found.started) or found.queued_at
    or found.created or 0)
  if (args.name and name ~= args.name) or (args.since and time < args.since)
    or (args.before and time >= args.before) then
    return
  end
  local record = args.wants_input and (task and whole_call(task) or found.name)
  bytes_left = bytes_left - #(record or '')
  local stored = args.wants_error and found.status ~= 'completed'
    and (not task and found.error or task and (task.ended and output_of(task) or task_data(task, 'error')))
  local is_read, failure = pcall(cjson.decode, stored or '{}')
  bytes_left = bytes_left - 12 * #(stored or '')  -- An error costs much more to read than to send.
  failure = is_read and failure or {}
  rows[#rows + 1] = Row({id = id, stored_status = found.status, is_rq_job = not task, name = name,
    task_list = found.list, time = time, error = failure.type, message = failure.message,
    line = failure.traceback and line_of(failure.traceback), record = record, run_id = found.run_id})
end

local reached = 0
while reached < #args.ids and bytes_left > 0 do
  reached = reached + 1
  examine(args.ids[reached])
end
return Examined({reached = reached, rows = rows})
