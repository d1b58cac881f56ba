-- Storing how an attempt ended.

function defer_task(task, setback)
  Task.set(task.id, {note = setback.note})
  if Task.add(task.id, 'deferrals', 1) == 1 and task.run_id then
    notify(task.run_id, task.run_key, 'MarkerRecorded', '"name":"deferred","seq":' .. task.seq, false)
  end
  delay_task(task.id, task.task_list, setback.wait)
end

function retry_later(task, setback)
  Task.add(task.id, 'failures', 1)
  Task.set(task.id, {error = setback.error})
  Task.clear(task.id, 'pending_failure', 'at_front')
  if setback.wait then delay_task(task.id, task.task_list, setback.wait) else requeue(task) end
end

function complete_rq_job(task, settlement, worker_name)
  Task.clear(task.id, 'deaths', 'cancel')
  complete_task(task, settlement.result, settlement.default_ttl, Result.worker_name, worker_name,
    Result.execution_id, settlement.token,
    Result.execution_started_at, rq_seconds(now - math.floor(settlement.took / 1000)),
    Result.execution_ended_at, rq_seconds(now))
end

-- Takes a `Settlement`, and adds it to the `tally` for the worker's counters. Returns why it is rejected, if it is.
function settle(settlement, worker_name, tally)
  local id, token, setback = settlement.id, settlement.token, settlement.setback
  local task = load_task(id)
  if task.claim ~= token then
    drop_claim_and_records(id, token, settlement.task_list)
    return task.status and Why.STALE or Why.DELETED
  end
  local completed, outcome = not setback, setback and setback.outcome
  if completed and not task.native and call('EXISTS', Task.key(id) .. ':dependents') == 1 then
    return Why.HAS_DEPENDENTS
  end
  drop_claim(id, token, settlement.task_list)
  if task.execution == token then remove_execution(id, token, worker_name) end
  task.task_list = settlement.task_list
  if settlement.details then Task.set(id, {details = settlement.details}) end
  tally.micros = tally.micros + settlement.took

  if completed and not task.native then
    tally.succeeded = tally.succeeded + 1
    complete_rq_job(task, settlement, worker_name)
  elseif completed and task.status ~= 'canceled' then
    tally.succeeded = tally.succeeded + 1
    complete_task(task, settlement.result, false, Result.worker_name, worker_name)
  elseif task.cancel or outcome == Outcome.HANDED_BACK then
    hand_back(task)
  elseif outcome == Outcome.DEFERRED then
    defer_task(task, setback)
  elseif outcome == Outcome.RETRIED then
    tally.failed = tally.failed + 1
    retry_later(task, setback)
  else
    tally.failed = tally.failed + 1
    fail_task(task, outcome, setback.error, setback.rq_text, Result.worker_name, worker_name)
  end
end
