local before = args.nonce and earlier_reply(args.nonce)
if before then return Enqueued({created = before}) end

-- The first task needs no look ahead, since nothing has been written when it fails.
for i = 2, #args.tasks do
  if is_open_run(args.tasks[i].id) then return Enqueued({open_run = args.tasks[i].id}) end
end
local created = 0
for i, task in ipairs(args.tasks) do
  if create_task(args.spec, task.id, task.data) then
    created = created + 1
  elseif i == 1 and is_open_run(task.id) then
    return Enqueued({open_run = task.id})
  end
end
if args.mark then call('SET', Key.batch .. args.mark.batch, args.mark.progress, 'EX', WEEK) end
if args.nonce then remember_reply(args.nonce, created) end
return Enqueued({created = created})
