local before = args.nonce and earlier_reply(args.nonce)
if before then return Enqueued({created = before}) end

-- The reply, if this id is an open run's, or a task's of another activity.
local function refusal(id)
  if is_open_run(id) then return Enqueued({held_id = id}) end
  local task = Task.read(id, 'status', 'native', 'name')
  if task.status and not (task.native and task.name == args.spec.name) then
    return Enqueued({held_id = id, is_task = true, activity = task.native and task.name})
  end
end

-- The first task needs no look ahead, since nothing has been written when it fails.
for i = 2, #args.tasks do
  local id = args.tasks[i].id
  local refused = call('EXISTS', Task.key(id), Run.key(id)) > 0 and refusal(id)
  if refused then return refused end
end
local created = 0
for i, task in ipairs(args.tasks) do
  if create_task(args.spec, task.id, task.data) then
    created = created + 1
  elseif i == 1 then
    local refused = refusal(task.id)
    if refused then return refused end
  end
end
if args.mark then call('SET', Key.batch .. args.mark.batch, args.mark.progress, 'EX', WEEK) end
if args.nonce then remember_reply(args.nonce, created) end
return Enqueued({created = created})
