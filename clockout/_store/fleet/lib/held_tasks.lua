-- What a heartbeat does for the tasks that a worker holds.

-- Returns the attempts that should stop, and whether it runs any task.
function review_claims(incarnation, worker_name)
  local revocations, is_running = {}, false
  for _, claim in ipairs(claims_of(incarnation)) do
    if not is_own_list(claim.list) then
      is_running = true
      local task = load_task(claim.id)
      local reason = task.cancel
      if task.claim ~= claim.token then
        reason = StopReason.REVOKED
      elseif task.execution ~= claim.token then
        -- Most tasks end before anybody could look, so ours get RQ's execution records only now.
        Task.set(claim.id, {execution = claim.token})
        add_execution(claim.id, claim.token, worker_name)
      end
      if reason then
        revocations[#revocations + 1] = Revocation({id = claim.id, token = claim.token, reason = reason})
      end
    end
  end
  return revocations, is_running
end

-- The attempts that were taken from a worker when it was given up for lost.
function lost_claims(incarnation)
  local revocations = {}
  for i, claim in ipairs(cjson.decode(Worker.get(incarnation, 'revoked') or '{}')) do
    revocations[i] = Revocation({id = claim.id, token = claim.token, reason = StopReason.REVOKED})
  end
  return revocations
end
