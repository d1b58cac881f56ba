if earlier_reply(args.nonce) then return end
local task = load_task(args.id)
if task.claim and incarnation_of(task.claim) == args.incarnation
  and (not args.token or args.token == task.claim) then
  cancel_task(task, task.native and StopReason.CANCELLED or StopReason.STOPPED)
  remember_reply(args.nonce, 'ok')
end
