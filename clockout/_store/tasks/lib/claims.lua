-- Claims. A token is `<incarnation>.<poller>.<call number>`, and only the one in a job's hash may settle it.
MOST_DEATHS = 3

function incarnation_of(token)
  return string.match(token, '^[^.]*')
end

function poller_of(token)
  return string.match(token, '^[^.]*%.([^.]*)')
end

function record_claims(incarnation, ids, token, list)
  if #ids == 0 then return end
  local held, started = {}, {}
  for i, id in ipairs(ids) do
    local claim = id .. ':' .. token
    held[2 * i - 1], held[2 * i] = claim, list
    -- RQ's tools fail a job whose score here has passed. Recovery is ours.
    started[2 * i - 1], started[2 * i] = '+inf', claim
  end
  call('HSET', Key.claims .. incarnation, unpack(held))
  call('ZADD', Key.started .. list, unpack(started))
end

-- Every way out of a claim passes through here.
function drop_claim(id, token, list)
  local claim = id .. ':' .. token
  call('HDEL', Key.claims .. incarnation_of(token), claim)
  call('ZREM', Key.started .. list, claim)
end

-- For a claim that did not end in good order, and so may or may not have RQ's execution records.
function drop_claim_and_records(id, token, list)
  drop_claim(id, token, list)
  remove_execution(id, token)
end

-- Back to the front of its list; or, if somebody asked for that, cancelled. Returns whether it went back.
function hand_back(task)
  if task.cancel and task.cancel ~= StopReason.STOPPED then
    end_as_cancelled(task)
    return false
  end
  requeue(task, true)
  return true
end

-- The claims of a worker, or of one of its pollers.
function claims_of(incarnation, poller)
  local flat, found = call('HGETALL', Key.claims .. incarnation), {}
  for i = 1, #flat, 2 do
    local id, token = string.match(flat[i], '^(.*):([^:]*)$')
    if not poller or poller_of(token) == poller then
      found[#found + 1] = {id = id, token = token, list = flat[i + 1]}
    end
  end
  return found
end

-- Count a death against a task that was alone in its process. One that had company only becomes a suspect.
function blame(claim, had_company, whole_worker)
  if not had_company or poller_of(claim.token) == Const.suspects_poller then
    if Task.add(claim.id, 'deaths', 1) >= MOST_DEATHS then
      Task.set(claim.id, {pending_failure = StopReason.CRASHED})
    end
  -- Machines are lost for many reasons, so only a second loss makes a suspect of a task.
  elseif not whole_worker or Task.add(claim.id, 'losses', 1) >= 2 then
    Task.set(claim.id, {is_suspect = 1})
  end
end

-- Take back the claims of a process that is gone, and return how many tasks went back to their lists.
-- `how` has `crashed` if its tasks may be to blame, `whole_worker`, and `timed_out`, which maps ids to reasons.
-- A pending failure is carried out by whoever claims the task next, so that retries and RQ's callbacks apply to it.
function take_back(claims, how)
  local returned = 0
  for _, claim in ipairs(claims) do
    local task = load_task(claim.id)
    drop_claim_and_records(claim.id, claim.token, claim.list)
    if task.claim == claim.token then
      task.task_list = claim.list
      if how.timed_out and how.timed_out[claim.id] then
        Task.set(claim.id, {pending_failure = how.timed_out[claim.id]})
      elseif how.crashed then
        blame(claim, #claims > 1, how.whole_worker)
      end
      if hand_back(task) then returned = returned + 1 end
    end
  end
  return returned
end
