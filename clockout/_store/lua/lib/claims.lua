-- Claims. A token is `<incarnation>.<seat>.<call>`, and the job's `co_claim` says which token may settle it.
-- include: tasks
local MOST_DEATHS = 3

-- `execution` is the worker's name if the claim has RQ's execution records, true if it may have, and false if not.
local function drop_claim(id, token, list, execution)
  local claim = id .. ':' .. token
  call('HDEL', K.claims .. incarnation_of(token), claim)
  call('ZREM', K.started .. list, claim)
  if execution then remove_execution(id, token, execution ~= true and execution) end
end

local function hand_back(task)
  if task.cancel and task.cancel ~= 'stopped' then
    conclude_cancelled(task)
    return false
  end
  requeue(task, true)
  return true
end

-- The claims of a worker, or of one of its seats.
local function claims_of(incarnation, seat)
  local flat, found = call('HGETALL', K.claims .. incarnation), {}
  local prefix = incarnation .. '.' .. (seat and seat .. '.' or '')
  for i = 1, #flat, 2 do
    local id, token = string.match(flat[i], '^(.*):([^:]*)$')
    if string.sub(token, 1, #prefix) == prefix then
      found[#found + 1] = {id = id, token = token, list = flat[i + 1]}
    end
  end
  return found
end

-- Take back the claims of a process that is gone, and return how many tasks went back to their lists.
-- `cause` is 'crash' (a child died), 'loss' (the whole worker did) or anything else, for which no task is blamed.
-- A verdict is carried out by whoever claims the task next, so that retries and RQ's callbacks apply to it.
local function take_back(claims, cause, verdicts)
  local returned = 0
  for _, claim in ipairs(claims) do
    local task, job = load_task(claim.id), K.job .. claim.id
    drop_claim(claim.id, claim.token, claim.list, true)
    if task.claim == claim.token then
      task.list = claim.list
      if verdicts[claim.id] then
        call('HSET', job, 'co_verdict', verdicts[claim.id])
      elseif cause == 'crash' or cause == 'loss' then
        if #claims == 1 or string.find(claim.token, '.solo.', 1, true) then
          if call('HINCRBY', job, 'co_deaths', 1) >= MOST_DEATHS then call('HSET', job, 'co_verdict', 'crashed') end
        -- Machines are lost for many reasons, so only a second loss makes a suspect of a task.
        elseif cause == 'crash' or call('HINCRBY', job, 'co_losses', 1) >= 2 then
          call('HSET', job, 'co_alone', 1)
        end
      end
      if hand_back(task) then returned = returned + 1 end
    end
  end
  return returned
end

-- Take back the decisions of a worker, or of one of its seats. With a `note`, they are to blame and must wait.
local function take_back_decisions(incarnation, seat, note)
  local flat = call('HGETALL', K.deciding .. incarnation)
  for i = 1, #flat, 2 do
    local token, run = flat[i], flat[i + 1]
    if not seat or string.find(token, '.' .. seat .. '.', 1, true) then
      call('HDEL', K.deciding .. incarnation, token)
      local state = call('HMGET', K.run .. run, 'decision', 'list')
      if state[1] == token and note then
        postpone_decision(run, note, true)
      elseif state[1] == token then
        queue_decision(run, state[2], true)
      end
    end
  end
end
