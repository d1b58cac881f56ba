-- Storing how an attempt ended.

function note_deferral(task, note)
  if not task.deferrals and task.run_id and task.seq ~= ITEM_SEQ then
    notify(task.run_id, task.run_key, 'MarkerRecorded', '"name":"deferred","seq":' .. task.seq, false)
  end
  update_task(task, {reason = Reason.WORKER, note = note, deferrals = (task.deferrals or 0) + 1})
end

-- A claim whose code never began is no start. Its rate gets that back, and calls merge into the task again.
function undo_start(task)
  if task.lane and not task.pending_failure then give_start_back(lane_of(task.lane, task.list), task.claimed_now) end
  if task.twin_at == task.claim then call('SET', Key.unique .. task.unique, task.id, 'NX', 'EX', WEEK) end
end

-- Leave a task to a worker that can run it: for a moment if there may be one, and otherwise parked.
function defer_task(task, setback)
  note_deferral(task, setback.note)
  update_task(task, {requirement = setback.requirement})
  -- Gathering again would undo its random wait, and its batch would keep meeting the same worker.
  if task.lane and lane_of(task.lane, task.list).batch then update_task(task, {at_front = true}) end
  local group = group_to_park_in(task.list, setback.requirement)
  if group then park_task(task, group, setback.requirement) else delay_task(task, setback.wait) end
end

function retry_later(task, setback)
  record_attempt(task, 'retried', setback.error)
  set_task_data(task, 'error', setback.error)
  update_task(task, {failures = (task.failures or 0) + 1, reason = Reason.RETRY, pending_failure = false,
    first_started = task.first_started or task.claimed_at or task.started, secret = false,
    at_front = setback.holds_rate and hold_rate(task, setback.wait or 0)})
  if setback.wait then delay_task(task, setback.wait) else requeue(task) end
end

-- For a `RetryAfter`. Under a rate, the others wait as long, and it goes first.
function postpone_task(task, wait)
  record_attempt(task, 'postponed')
  update_task(task, {reason = Reason.RETRY_AFTER, at_front = hold_rate(task, wait)})
  delay_task(task, wait)
end

function settle_task(task, result, setback)
  if not setback then
    local large = string.find(result, Const.start_of_large, 1, true) == 1 and values_in(result)()
    if large and not is_whole_value(large) then return hand_back(task) end
    return end_task(task, 'completed', result)
  end
  local outcome = setback.outcome
  if setback.is_unbegun then undo_start(task) else update_task(task, {start_by = false}) end
  if outcome == Outcome.HANDED_BACK and not (setback.is_unbegun or task.cancel) then record_attempt(task, outcome) end
  if outcome == Outcome.LEFT_OPEN then
    leave_open(task, setback)
  elseif task.cancel == StopReason.AWAITED and setback.error then  -- Its run is told how it really ended.
    end_task(task, outcome == Outcome.TIMED_OUT and outcome or 'failed', setback.error)
  elseif outcome == Outcome.HANDED_BACK and setback.wait and not task.cancel then
    update_task(task, {at_front = true})
    delay_task(task, setback.wait)
  elseif task.cancel or outcome == Outcome.HANDED_BACK then
    hand_back(task)
  elseif outcome == Outcome.DEFERRED then
    defer_task(task, setback)
  elseif outcome == Outcome.POSTPONED then
    postpone_task(task, setback.wait)
  elseif outcome == Outcome.SPLIT then
    record_attempt(task, 'split')
    update_task(task, {batch_size = setback.batch_size})
    requeue(task, true)
  elseif outcome == Outcome.REFILED then
    refile_task(task, setback.placement, setback.flow_options)
  elseif outcome == Outcome.RETRIED then
    retry_later(task, setback)
  else
    end_task(task, outcome, setback.error)
  end
end

function reject(poll, id, why)
  poll.rejected = poll.rejected or {}
  poll.rejected[#poll.rejected + 1] = Rejection({id = id, why = why})
end

-- Takes a `Settlement`. `poll` is what settle_and_claim.lua keeps of its call.
function settle(poll, settlement, record, entry)
  local id, token, setback = settlement.id, settlement.token, settlement.setback
  local task, claim = load_task(id, record, entry), id .. ':' .. token
  if not task or task.claim ~= token then
    drop_claim(id, token, settlement.task_list)
    -- One that was left open may have had its token used already.
    if not (poll.is_repeat or (setback and setback.secret)) then reject(poll, id, task and Why.STALE or Why.DELETED) end
    return
  end
  poll.settled[#poll.settled + 1] = claim
  task.has_left, poll.has_settled_lanes = true, poll.has_settled_lanes or task.lane
  if task.lane then return_permits({claim}, task.list) end
  if settlement.details then set_task_data(task, 'details', settlement.details) end
  if not setback then
    poll.completed = poll.completed + 1
  elseif setback.error then
    poll.failed = poll.failed + 1
  end
  if task.lane then settle_in_session(poll, task, setback) end
  settle_task(task, settlement.result, setback)
end

-- Takes `Successes`: tasks of one claim with small results, which are plain or have only a lane or an order. Those that
-- nobody has touched since cost one command each, and their permits or places.
-- Any other is settled as above.
function settle_successes(poll, successes)
  local ids, results, token, list = successes.ids, successes.results, successes.token, successes.task_list
  local keys, running, marker, suffix = task_keys(ids), Key.running .. list, list .. '\t', ':' .. token
  local entries, records = call('HMGET', running, unpack(ids)), call('MGET', unpack(keys))
  local done, of_lanes, settled, ours, ending, any_hooks = {}, {}, poll.settled, nil, nil, are_there_hooks()
  for i = 1, #ids do
    local id, entry, record = ids[i], entries[i], records[i]
    if entry and entry ~= ours then
      local held_by, started, _, worker = parse_claim_entry(entry)
      if held_by == token then ours, ending = entry, ending_line('completed', started, worker) end
    end
    local is_ours = entry == ours and record and not (any_hooks and has_hooks(record))
    local is_plain = is_ours and is_plain_record(record, marker)
    local order = is_ours and not is_plain and order_of_plain(record, list)
    if is_plain or order or (is_ours and is_plain_but_for_lane(record)) then
      if order then take_from_order(order, id) elseif not is_plain then of_lanes[#of_lanes + 1] = id .. suffix end
      call('SET', keys[i], ending .. record .. '\n' .. results[i], 'EX', Const.results_kept_as_text)
      done[#done + 1], settled[#settled + 1] = id, id .. suffix
    else
      settle(poll, {id = id, token = token, task_list = list, result = results[i]})
    end
  end
  if not done[1] then return end
  if of_lanes[1] then
    poll.has_settled_lanes = true
    return_permits(of_lanes, list)
  end
  call('HDEL', running, unpack(done))
  add_to_recent('completed ' .. list, unpack(done))
  poll.completed = poll.completed + #done
end
