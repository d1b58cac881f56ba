#!lua flags=allow-oom
-- Signal, cancel or terminate a run; cancel or stop a task.
-- In: verb, id, nonce, and the event's attributes (signal), the error (terminate) or a worker's incarnation (stop).
-- Out: 'ok', 'missing', 'closed', 'task' (the verb is for runs), 'foreign' (RQ must do it) or 'full' (the history is).
-- include: runs
local verb, id, nonce, detail = unpack(ARGV)
local before = answered(nonce)
if before then return before end
local status, key = unpack(call('HMGET', K.run .. id, 'status', 'key'))
if not status then
  local task = load_task(id)
  if not task.status then return 'missing' end
  if verb == 'stop' then
    if not task.claim or incarnation_of(task.claim) ~= detail then return 'closed' end
    cancel_task(task, task.ours and 'cancelled' or 'stopped')
    return answer(nonce, 'ok')
  end
  if verb ~= 'cancel' then return 'task' end
  if not task.ours then return 'foreign' end
  if not is_unfinished(task) then return 'closed' end
  cancel_task(task, task.cancel or 'cancelled')
elseif status ~= 'running' then
  return 'closed'
elseif verb == 'signal' then
  if call('LLEN', K.history .. id) >= C.max_history then return 'full' end
  notify(id, key, 'WorkflowExecutionSignaled', detail, true)
elseif verb == 'cancel' then
  request_cancel(id)
elseif verb == 'terminate' then
  close_run(id, 'terminated', detail)
end
return answer(nonce, 'ok')
