local tasks, reached, bytes_left = {}, 0, 2 ^ 20
for _, id in ipairs(args.ids) do
  if bytes_left <= 0 then break end
  reached = reached + 1
  local task = Task.try_read(id, 'native', 'status', 'task_list', 'needs', 'data', 'options', 'run_id')
  if task.native and (task.status == 'queued' or task.status == 'scheduled') then
    bytes_left = bytes_left - #(task.data or '')
    tasks[#tasks + 1] = ClaimedTask({id = id, task_list = task.task_list, format = task.native, needs = task.needs,
      data = task.data, options = task.options, run_id = task.run_id})
  end
end
return Inputs({reached = reached, tasks = tasks})
