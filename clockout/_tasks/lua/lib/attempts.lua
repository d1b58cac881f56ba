-- The attempts at a task that did not end it. It keeps the first, and the latest few.
ATTEMPTS_KEPT = 24

-- `failure` is JSON. Give `ended` if that is not now.
function record_attempt(task, outcome, failure, ended)
  local started, number = task.claimed_at or task.started, (task.attempts or 0) + 1
  if not started then return end
  update_task(task, {attempts = number})
  set_task_data(task, 'attempt ' .. number, '{"outcome":"' .. outcome .. '","worker":'
    .. cjson.encode(task.claimed_by or task.worker or '') .. ',"started":' .. whole(started) .. ',"ended":'
    .. whole(ended or micros_now()) .. ',"error":' .. (failure or 'null') .. '}')
  if number > ATTEMPTS_KEPT + 1 then set_task_data(task, 'attempt ' .. (number - ATTEMPTS_KEPT), false) end
end

-- The numbers of those that are kept.
function kept_attempts(task)
  local found, count = {}, tonumber(task.attempts or 0)
  for number = math.max(count - ATTEMPTS_KEPT, 1), count do found[#found + 1] = found[1] and number or 1 end
  return found
end

function earlier_attempts(task)
  local found = {}
  for i, number in ipairs(kept_attempts(task)) do
    found[i] = Numbered({number = number, json = task_data(task, 'attempt ' .. number)})
  end
  return found
end

-- For the history of a run, whose task is ending: those that are kept, with this last, and of each error only its type.
function attempts_in_brief(task, status)
  local started = '"started":' .. whole(task.claimed_at or task.started or 0) .. ','
  local is_recorded = string.find(task_data(task, 'attempt ' .. (task.attempts or 0)) or '', started, 1, true)
  if (task.claim or task.status == 'open') and not is_recorded then record_attempt(task, status) end
  local found = {}
  for _, number in ipairs(kept_attempts(task)) do
    local head, began, ended, failure = string.match(task_data(task, 'attempt ' .. number) or '',
      '^{(.-,"started":)(%d+)%d%d%d,"ended":(%d+)%d%d%d,"error":(.*)$')
    local kind = head and string.match(failure, '^{"type":("[%w_.]*")')
    found[#found + 1] = head and '{"number":' .. number .. ',' .. head .. began .. ',"ended":' .. ended
      .. (kind and ',"error_type":' .. kind or '') .. '}'
  end
  return '[' .. table.concat(found, ',') .. ']'
end
