local task = Task.read(args.id, 'claim', 'cancel')
if task.claim ~= args.token then return StopReason.REVOKED end
Task.set(args.id, {details = args.details})
return task.cancel
