-- What an operator does to a task. Each function takes a loaded one, and returns whether it did that.

-- Whether a time of a task's is since the tasks were counted: if it was created then, a new task has taken the id.
-- A time that seems to be in the future is an old one, and Redis's clock has been set back.
function is_after_count(time, counted_at)
  return tonumber(time) > counted_at and tonumber(time) <= micros_now()
end

function retry_task(ended)
  if not ended.ended or ended.status == 'completed' then return false end
  local status, failure, started, at = ended.status, output_of(ended), ended.started, ended.ended
  unlist_ended(ended)
  call('DEL', Key.results .. ended.id)
  local task = reopen_task(ended)
  task.started = started
  record_attempt(task, status, failure, at)
  task.started = nil
  if task.order then join_order(task) end
  local early = math.max((task.run_at or 0) - wall_now, 0)
  if task.close_within then set_timer('close ' .. task.list, task.id, task.close_within + early) end
  if early > 0 then delay_task(task, early) else requeue(task) end
  return true
end

function ask_task_to_stop(task)
  if task.ended then return false end
  local is_awaited = task.cancel == StopReason.AWAITED and not task.claim  -- That request has not ended it.
  cancel_task(task, not is_awaited and task.cancel or StopReason.CANCELLED)
  return true
end

function forced_claim(id, token)
  return Key.once .. 'forced:' .. id .. ':' .. token
end

-- Its worker replaces the process, if the attempt does not leave.
function force_attempt_out(id, token)
  call('SET', forced_claim(id, token), '', 'EX', 86400)
  give_notice(id, token)
end

-- It ends now. Its claim, and any permit, stay on the worker's books until that is rid of the attempt.
function force_task_to_stop(task)
  if not task.claim then return ask_task_to_stop(task) end
  force_attempt_out(task.id, task.claim)
  end_task(task, 'cancelled', error_json('Cancelled', 'the task was cancelled by force'))
  return true
end

function delete_task(task)
  local id = task.id
  if task.claim then
    force_attempt_out(id, task.claim)  -- Nothing is left by which anybody could do that later.
  elseif not task.ended then
    unlist(task)
  end
  local deleted = error_json('TaskDeleted', 'somebody deleted the task')
  if not task.ended then wind_down_task(task, 'cancelled', deleted) end
  if task.run_id then
    report_to_run(task, 'failed', deleted)
    return true
  end
  if task.unique and task.ended then tell_some_followers(id) end
  if task.ended then unlist_ended(task) end
  erase_task(task)
  call('DEL', Key.results .. id)
  if task.unique then
    forget_unique(task)
    tell_followers(id)
  end
  return true
end
