-- Converting a task of format 1 to a record of format 2, which is called *adopting* the task.
--
-- In format 1 a task was an RQ job: a hash with `co_` fields of our own, on RQ's queue and in RQ's registries. Below,
-- `job` is that hash as a table. Start reading at `adopt_old_task`.

BASE_64 = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/'

function from_base_64(text)
  local values, parts = {[61] = 0}, {}
  for i = 1, 64 do values[string.byte(BASE_64, i)] = i - 1 end
  for i = 1, #text, 4 do
    local a, b, c, d = string.byte(text, i, i + 3)
    local bits = ((values[a] * 64 + values[b]) * 64 + values[c]) * 64 + values[d]
    parts[#parts + 1] = string.char((bits - bits % 65536) / 65536, (bits % 65536 - bits % 256) / 256, bits % 256)
  end
  return string.sub(table.concat(parts), 1, -1 - #string.match(text, '=?=?$', math.max(#text - 1, 1)))
end

-- A blank field is left out.
function as_fields(flat)
  local fields = {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] ~= '' and flat[i + 1] or nil end
  return fields
end

-- A record's input, from RQ's `[name, null, args, kwargs]`. RQ's serializer writes spaces after the commas.
function input_of_old(data)
  local at = 2
  repeat
    at = string.find(data, '["\\]', at + 1)
    local is_escape = at and string.byte(data, at) == 92
    if is_escape then at = at + 1 end
  until not is_escape
  local rest = string.match(data, '^, ?null, ?(.*)$', (at or 0) + 1) or '[],{}]'
  return string.match(rest, '^%[%], ?(.*)%]$') or '[' .. rest
end

-- Lua's own order follows the server's locale.
function is_before_by_bytes(one, other)
  local at = 1
  while at <= #one and string.byte(one, at) == string.byte(other, at) do at = at + 1 end
  return (string.byte(one, at) or -1) < (string.byte(other, at) or -1)
end

-- A unique key now ends with a digest of what `sameness.sender` writes.
function unique_key_of_old(id, job)
  local is_read, options = pcall(cjson.decode, job.co_options or '{}')
  local headers, names = is_read and type(options.headers) == 'table' and options.headers or {}, {}
  for name in pairs(headers) do
    if not has_name(Const.always_incidental, string.lower(name)) then names[#names + 1] = name end
  end
  table.sort(names, is_before_by_bytes)
  local sender = job.origin
  for _, name in ipairs(names) do sender = sender .. '\n' .. name .. '\n' .. #headers[name] .. ' ' .. headers[name] end
  if job.co_start_within then sender = sender .. '\nschedule_to_start ' .. job.co_start_within end
  if job.co_close_within then sender = sender .. '\nschedule_to_close ' .. job.co_close_within end
  local old, new = Key.unique .. job.co_unique, job.co_unique .. '.' .. redis.sha1hex(sender)
  if call('GET', old) == id then call('RENAME', old, Key.unique .. new) end
  return new
end

function record_of_old(id, job)
  local flow_options = {}
  for _, name in ipairs(split_names(job.co_needs)) do  -- The features that the task needed a worker to have.
    if has_name(Const.flow_options, name) then flow_options[#flow_options + 1] = name end
  end
  local schema = string.match(job.co_options or '', '"schema":"(%w+)"}$')
  local options = string.match(job.co_options or '', '^{(".*)')
  local shared = shared_line({job.origin, job.description or '', job.result_ttl or '', job.failure_ttl or '',
    job.co_start_within or '', job.co_close_within or '', table.concat(flow_options, ','), schema or '',
    '{"is_migrated":true' .. (options and ',' .. options or '}')})
  local own = (job.co_run or job.co_lane or job.co_unique) and {run_id = job.co_run, run_key = job.co_key,
    seq = job.co_seq, lane = job.co_lane, unique = job.co_unique and unique_key_of_old(id, job),
    follows = job.co_follows, limit_key = job.co_limit and cjson.encode(job.co_limit),
    rate_key = job.co_rate and cjson.encode(job.co_rate)}
  return write_task(id, shared, input_of_old(job.data), own, micros_of(job.created_at))
end

-- Format 1 had each attempt's two times as text.
function adopt_attempts(task, job)
  for field, text in pairs(job) do
    local number = string.match(field, '^co_attempt:(%d+)$')
    local head, started, ended, rest = string.match(number and text or '', '^(.-"started":)"(.-)","ended":"(.-)"(.*)$')
    if head then
      set_task_data(task, 'attempt ' .. number,
        head .. whole(micros_of(started) or 0) .. ',"ended":' .. whole(micros_of(ended) or 0) .. rest)
    end
  end
end

function adopt_state(task, job, has_ended)
  local is_postponed = job.co_note == 'waiting for the end of its RetryAfter'
  local reason = is_postponed and Reason.RETRY_AFTER or job.co_note and (job.co_parked or not job.co_error)
    and Reason.WORKER or job.co_error and Reason.RETRY
  update_task(task, {failures = job.co_failures, attempts = job.co_attempts, run_at = job.co_run_at})
  if job.co_details then set_task_data(task, 'details', job.co_details) end
  if has_ended then return end
  if job.co_error and not job.co_outcome then set_task_data(task, 'error', job.co_error) end
  update_task(task, {worker = job.worker_name, started = micros_of(job.started_at), cancel = job.co_cancel,
    queued_at = job.enqueued_at ~= job.created_at and micros_of(job.enqueued_at), deferrals = job.co_deferrals,
    reason = not job.co_outcome and reason, note = not is_postponed and job.co_note, requirement = job.co_requires,
    parked_in = job.status == 'scheduled' and job.co_parked, start_by = job.co_start_by, is_held = job.co_held,
    deaths = job.co_deaths, losses = job.co_losses, group_size = job.co_alone, pending_failure = job.co_verdict,
    at_front = job.enqueue_at_front == '1', latest_due = job.co_latest, is_awaited = job.co_awaited,
    secret = job.co_secret, open_until = job.co_open_until, heartbeat_within = job.co_heartbeat})
end

function adopt_timer(kind, task)
  local time = call('ZSCORE', Key.old_timers, kind .. ' ' .. task.id)
  call('ZREM', Key.old_timers, kind .. ' ' .. task.id)
  if time or kind == 'due' then set_timer_at(kind .. ' ' .. task.list, task.id, tonumber(time or now)) end
end

function adopt_open_task(task, job)
  if task.close_within then adopt_timer('close', task) end
  if task.parked_in then
    update_task(task, {status = 'parked'})
    if task.start_by then set_timer_at('start ' .. task.list, task.id, tonumber(task.start_by)) end
  elseif job.status == 'scheduled' then
    update_task(task, {status = job.co_secret and job.co_verdict and not job.co_note and 'open' or 'delayed'})
    call('ZREM', Key.rq_scheduled .. task.list, task.id)
    adopt_timer('due', task)
  elseif job.co_claim then
    local worker = job.worker_name or ''
    drop_job_records(task.id, job.co_claim, task.list)
    call('HSET', Key.running .. task.list, task.id, claim_entry(job.co_claim, worker, tonumber(task.started or '')))
    task.status, task.claim, task.claimed_by, task.claimed_at = 'running', job.co_claim, worker, task.started
  elseif task.start_within then
    adopt_timer('start', task)
  end
end

function adopt_ended_task(task, job, status, left)
  local id, output = task.id, job.co_error
  if status == 'completed' then
    local entry = call('XREVRANGE', Key.results .. id, '+', '-', 'COUNT', 1)[1]
    local fields = as_fields(entry and entry[2] or {})
    output = fields.json or fields.return_value and from_base_64(fields.return_value) or 'null'
  elseif not (job.co_outcome and output) then
    output = error_json(status == 'failed' and 'ActivityFailed' or 'Cancelled', "RQ's own tools ended the task")
  end
  if task.run_id then return report_to_run(task, status, output) end
  task.worker, task.started = job.worker_name, micros_of(job.started_at)
  local keep = left > 0 and math.ceil(left / 1000) or retention_of(task, status) or Const.results_kept
  write_ending(task, status, output, keep, micros_of(job.ended_at))
  list_as_ended(task, keep)
  call('DEL', Key.results .. id)
  for _, registry in ipairs({Key.rq_finished, Key.rq_failed, Key.rq_canceled}) do
    call('ZREM', registry .. task.list, id)
  end
  if task.unique then tell_followers(id) end
end

-- The status with which the task has ended; or nothing, if it is still open.
function ending_of_old(job)
  if job.status == 'failed' and job.co_outcome then return job.co_outcome end
  local status = STATUS_OF_JOB[job.status]
  if LETTER_OF[status] then return status end
end

-- Give a task of format 1 a record, and return the task; or false, if no such task has this id. The id stays on
-- whatever list or lane has it. If RQ's tools have compressed the input, Python must decompress that first.
function adopt_old_task(id)
  local key = Job.key(id)
  if redis.pcall('HEXISTS', key, 'clockout') ~= 1 then return false end
  local job, left = as_fields(call('HGETALL', key)), call('PTTL', key)
  if string.sub(job.data or '', 1, 1) ~= '[' or not job.origin then return false end
  call('DEL', key)
  if task_exists(id) then return load_task(id) end  -- An old producer has sent its id again.
  local task, status = record_of_old(id, job), ending_of_old(job)
  adopt_attempts(task, job)
  adopt_state(task, job, status)
  announce_list(task.list)
  if status then adopt_ended_task(task, job, status, left) else adopt_open_task(task, job) end
  return task
end

-- Move the tasks among some entries of one of RQ's queues to our list. Returns how many entries left the queue.
function adopt_from_rq_queue(list, first, count)
  local queue, moved, gone = Key.rq_queue .. list, {}, {}
  local ids = call('LRANGE', queue, first, first + count - 1)
  for i, id in ipairs(ids) do
    local is_twice = task_exists(id) and job_exists(id)
    local task = adopt_old_task(id) or not job_exists(id) and load_task(id)
    if task and task.status == 'queued' and not is_twice then moved[#moved + 1] = id end
    if task or (not job_exists(id) and call('SISMEMBER', Key.old_stale .. list, id) == 1) then gone[#gone + 1] = i end
  end
  if first == 0 and #gone == #ids then
    call('LTRIM', queue, #ids, -1)
  elseif gone[1] then
    for _, i in ipairs(gone) do call('LSET', queue, first + i - 1, ' adopted') end
    call('LREM', queue, first > #ids and first + #ids >= call('LLEN', queue) and -#gone or #gone, ' adopted')
  end
  if moved[1] then push_ids(list, 'RPUSH', unpack(moved)) end
  return #gone
end
