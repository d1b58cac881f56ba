local before = earlier_reply(args.nonce)
if before then return before end

local purged, message = 0, 'the task was purged from its list'
for _, id in ipairs(args.ids) do
  local task = load_task(id)
  local job = not task and load_job(id)
  if task and task.list == args.task_list and is_waiting(task) and task.status ~= 'open'
    and not is_after_count(task.created, args.counted_at) then
    cancel_waiting_task(task, message)
    purged = purged + 1
  elseif job and job.list == args.task_list and purge_job(job, message) then
    purged = purged + 1
  end
end
if has_added_chore then do_chores() end
return remember_reply(args.nonce, purged)
