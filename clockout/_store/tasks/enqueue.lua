local before = args.nonce and earlier_reply(args.nonce)
if before then return tonumber(before) end

local spec, tasks, created = args.spec, args.tasks, 0

-- The first task needs no look ahead, since nothing has been written when it fails.
for i = 2, #tasks do
  local id = tasks[i].id
  if call('EXISTS', Task.key(id), Run.key(id)) > 0 and is_held_by_another(id, spec.name) then return id end
end
for i = 1, #tasks do
  local task = tasks[i]
  if create_task(spec, task.id, task.data) then
    created = created + 1
  elseif i == 1 and is_held_by_another(task.id, spec.name) then
    return task.id
  end
end
if args.mark then call('SET', Key.batch .. args.mark.batch, args.mark.progress, 'EX', WEEK) end
if args.nonce then remember_reply(args.nonce, created) end
return created
