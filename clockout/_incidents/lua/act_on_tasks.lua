local before = earlier_reply(args.nonce)
if before then return cjson.decode(before) end

local on_tasks = {[Action.RETRY] = retry_task, [Action.CANCEL] = ask_task_to_stop, [Action.FORCE] = force_task_to_stop,
  [Action.DELETE] = delete_task}
local on_jobs = {[Action.RETRY] = retry_job, [Action.FORCE] = force_job_to_stop, [Action.DELETE] = delete_job}
local changed, asked = 0, 0
for _, chosen in ipairs(args.tasks) do
  local task = load_task(chosen.id)
  local found, act = task or load_job(chosen.id), (task and on_tasks or on_jobs)[args.action]
  -- One that has moved on since it was chosen for deletion may be wanted again.
  local is_as_chosen = found and (args.action ~= Action.DELETE or found.status == chosen.stored_status)
    and not (task and (is_after_count(task.created, args.counted_at) or is_own_list(task.list)))
    -- One that has ended again since it was counted has been retried already.
    and not (task and task.ended and args.action == Action.RETRY and is_after_count(task.ended, args.counted_at))
  local is_only_asked = args.action == Action.CANCEL and task and task.claim
  if is_as_chosen and act and act(found) then
    changed, asked = changed + 1, asked + (is_only_asked and 1 or 0)
  end
end
if has_added_chore then do_chores() end
local reply = Acted({changed = changed, asked = asked})
remember_reply(args.nonce, cjson.encode(reply))
return reply
