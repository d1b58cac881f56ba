local before = earlier_reply(args.nonce)
if before then return before end

local status = Run.get(args.id, 'status')
if status == 'running' then
  request_cancel(args.id)
elseif status then
  return Steered.CLOSED
else
  local task = load_task(args.id)
  if not task.status then return Steered.MISSING end
  if not task.native then return Steered.IS_RQ_JOB end
  if not is_unfinished(task) then return Steered.CLOSED end
  cancel_task(task, task.cancel or StopReason.CANCELLED)
end
return remember_reply(args.nonce, Steered.OK)
