-- Carrying out the commands of a decision. Each function takes the run's id and key, and a `Command`.

function refuse_id(id, key, command, event, taken)
  local failure = error_json('IdInUse', 'the id ' .. taken .. ' is in use')
  notify(id, key, event, '"seq":' .. command.seq .. ',"error":' .. failure, true)
end

function schedule_activity(id, key, command)
  local task = command.task
  if not create_task(task.spec, task.id, task.data) then
    return refuse_id(id, key, command, 'ScheduleActivityTaskFailed', task.id)
  end
  Task.set(task.id, {run_id = id, run_key = key, seq = command.seq})
  call('HSET', Key.open .. id, command.seq, 'task ' .. task.id)
  schedule_audit(id)
end

function start_timer(id, _, command)
  call('HSET', Key.open .. id, command.seq, 'timer')
  set_timer('timer ' .. id .. ' ' .. command.seq, command.timer_millis)
end

function cancel_timer(id, _, command)
  call('HDEL', Key.open .. id, command.seq)
  clear_timer('timer ' .. id .. ' ' .. command.seq)
end

function start_child(id, key, command)
  local child = command.child
  if start_run(child) ~= Start.STARTED then
    return refuse_id(id, key, command, 'StartChildWorkflowExecutionFailed', child.id)
  end
  Run.set(child.id, {parent_id = id, parent_key = key, parent_seq = command.seq})
  call('HSET', Key.open .. id, command.seq, child.options.child_policy .. ' ' .. child.id)
  append_event(id, 'ChildWorkflowExecutionStarted', '"seq":' .. command.seq)
end

function cancel_command(id, key, command)
  local kind, target = parse_open(call('HGET', Key.open .. id, command.seq))
  if kind == 'task' then
    cancel_task_of_run(target, key)
  elseif kind and kind ~= 'abandon' and is_open_child(target, key) then
    if kind == 'terminate' then call('HSET', Key.open .. id, command.seq, 'cancelling ' .. target) end
    request_cancel(target)
  end
end

COMMANDS = {
  ActivityTaskScheduled = schedule_activity,
  ActivityTaskCancelRequested = cancel_command,
  TimerStarted = start_timer,
  TimerCanceled = cancel_timer,
  StartChildWorkflowExecutionInitiated = start_child,
  RequestCancelExternalWorkflowExecutionInitiated = cancel_command,
}
