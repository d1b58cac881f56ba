-- A task or a plain RQ job as a reader gets it: a `StoredTask`.

-- A `Found`: what has this id, be it a run, a task or a job.
function look_up(place, wants)
  local run = call('HGETALL', Run.key(place))
  local task = not run[1] and stored_task(place, wants)
  local has_stream = run[1] or (task and not load_task(place))
  return Found({task = task, run = run,
    entries = has_stream and call('XREVRANGE', Key.results .. place, '+', '-', 'COUNT', 1)})
end

-- Returns it, and about how many bytes it has; or false. `wants` says which of the large parts to add.
function stored_task(id, wants)
  local task = load_task(id)
  if not task then return stored_job(id), 0 end
  local has_output = task.ended and (task.status ~= 'completed' or wants.result)
  local output = has_output and output_of(task) or task.reason == Reason.RETRY and not task.ended
    and task_data(task, 'error')
  local details, record = task_data(task, 'details'), wants.call and whole_call(task)
  local due = task.status == 'delayed' and task.reason ~= Reason.WORKER and time_of_timer('due ' .. task.list, id)
  local stored = StoredTask({id = id, status = task.status, name = task.name, task_list = task.list,
    worker = task.claimed_by or task.worker, created = task.created, queued_at = waiting_since(task),
    started = task.claimed_at or task.started, ended = task.ended, failures = task.failures, reason = task.reason,
    note = task.note, is_asked_to_stop = task.cancel and 1, due = due and (due - now + wall_now) * 1000,
    first_started = task.first_started, lane = task.lane, limit_key = task.limit_key, rate_key = task.rate_key,
    unique = task.unique, run_id = task.run_id, output = output, details = details, record = record,
    order_key = task.order_key, attempts = wants.attempts and earlier_attempts(task)})
  return stored, #(output or '') + #(details or '') + #(record or '')
end
