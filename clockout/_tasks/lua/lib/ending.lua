-- Ending a task for good. A run's task leaves its outcome in the run's history, and any other keeps it in its record.
TASK_EVENTS = {completed = 'ActivityTaskCompleted', failed = 'ActivityTaskFailed',
  timed_out = 'ActivityTaskTimedOut', cancelled = 'ActivityTaskCanceled'}

function clear_deadlines(task)
  if task.start_within then clear_timer('start ' .. task.list, task.id) end
  if task.close_within then clear_timer('close ' .. task.list, task.id) end
end

-- Every ending passes through this, before the task's record changes.
function wind_down_task(task, status, output)
  clear_deadlines(task)
  if task.order then leave_order(task) end
  if task.lane then leave_session(task) end
  if not task.follows then enqueue_task_hooks(task, status, output) end
end

function report_to_run(task, status, output)
  if task.seq == ITEM_SEQ then return report_to_map(task, status, output) end
  -- A run that asked for the cancellation itself is no longer waiting.
  local wake = task.cancel ~= StopReason.UNWANTED
  local details = (status == 'failed' or status == 'timed_out') and task_data(task, 'details')
  local attributes = '"seq":' .. task.seq .. (task.failures and ',"attempt":' .. (task.failures + 1) or '')
    .. (status == 'completed' and ',"result":' or ',"error":') .. output .. (details and ',"details":' .. details or '')
  if task.attempts or task.deferrals then
    attributes = attributes .. ',"attempts":' .. attempts_in_brief(task, status)
  end
  if notify(task.run_id, task.run_key, TASK_EVENTS[status], attributes, wake) then
    call('HDEL', Key.open .. task.run_id, task.seq)
  elseif status == 'completed' then
    record_late_result(task, attributes)
  end
  erase_task(task)
end

-- Whoever waits for a task has said so, and listens on its result stream. If a plain RQ job has taken its id, the
-- stream is the job's, and they find out by looking.
function tell_watchers(task, output, keep)
  if job_exists(task.id) then return end
  local is_told_all = task.status == 'completed' and #output <= Const.most_in_record
  add_result(task.id, math.min(keep, 10), is_told_all and ResultType.SUCCESS or ResultType.FAILURE, Result.json,
    is_told_all and output or '')
end

-- `status` is completed, failed, timed_out or cancelled. `output` is the result or the error, as JSON.
function end_task(task, status, output)
  wind_down_task(task, status, output)
  if task.run_id then return report_to_run(task, status, output) end
  local keep = retention_of(task, status)
  write_ending(task, status, output, keep or Const.results_kept)
  list_as_ended(task, keep)
  if task.is_watched then tell_watchers(task, output, keep or Const.results_kept) end
  if task.unique then
    if status ~= 'completed' then forget_unique(task) end
    tell_followers(task.id)
  end
end

function end_as_cancelled(task, message)
  if task.secret then call('SET', cancelled_secret(task.secret), '', 'EX', WEEK) end
  end_task(task, 'cancelled', error_json('Cancelled', message or 'the task was cancelled'))
end

function is_under_way_elsewhere(task)
  local doer = task.follows and load_task(task.follows) or task
  return doer.status == 'open' or doer.status == 'running'
end

-- For a task that is waiting. A delayed one keeps its time, in case somebody retries it.
function cancel_waiting_task(task, message)
  local left = not (task.run_id or task.worker) and delay_left(task) or 0
  if left > 0 then update_task(task, {run_at = wall_now + left}) end
  unlist(task)
  end_as_cancelled(task, message)
end

-- A running task is only told; it ends when its worker settles it.
function cancel_task(task, reason)
  if task.ended then return end
  if task.claim or (reason == StopReason.AWAITED and is_under_way_elsewhere(task)) then
    update_task(task, {cancel = reason})
    if task.claim then give_notice(task.id, task.claim) end
  else
    task.cancel = reason
    cancel_waiting_task(task)
  end
end

-- Which of a waiting task's deadlines has passed, if any has. Its timer may be behind many others, or have had no
-- worker to fire it.
function missed_deadline(task)
  if task.close_within and is_overdue('close ' .. task.list, task.id) then return 'close' end
  return task.start_within and is_overdue('start ' .. task.list, task.id) and grace_for_order(task) <= 0 and 'start'
end

-- The caller must have taken a waiting task off its list.
function time_out_task(task, deadline)
  local kind, message = 'ScheduleToCloseTimeout', 'the task did not finish within schedule_to_close'
  if deadline == 'start' then
    kind = 'ScheduleToStartTimeout'
    message = 'no worker ' .. (task.requirement and 'could run' or 'took') .. ' the task within schedule_to_start'
  end
  -- The claim stays on the worker's books until it has stopped the attempt, but can no longer settle.
  if task.claim then give_notice(task.id, task.claim) end
  -- One that was waiting for a retry would otherwise keep no sign of why.
  local details, last_error = task_data(task, 'details'), not task.claim and task_data(task, 'error')
  work_left = work_left - (#(details or '') + #(last_error or '')) / 8192
  local is_read, last = pcall(cjson.decode, last_error or '{}')
  -- A worker reports an attempt that is stopped, and a retry that it has put off until after the deadline.
  if not (task.claim or (task.status == 'delayed' and task.reason == Reason.RETRY)) then
    note_bad_ending({kind = 'task', id = task.id, name = task.name, list = task.list, status = 'timed_out',
      error = error_json(kind, message), run_id = task.run_id})
  end
  end_task(task, 'timed_out', error_json(kind, message, details, is_read and last.traceback))
end
