local reasons = {}
for i, progress in ipairs(args.progress) do
  local task = Task.read(progress.id, 'claim', 'cancel')
  if task.claim == progress.token then
    Task.set(progress.id, {details = progress.details})
    reasons[i] = task.cancel or ''
  else
    reasons[i] = StopReason.REVOKED
  end
end
return reasons
