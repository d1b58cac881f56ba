-- Committing a decision, or one part of a large one. Each function takes an `Answer`.

function resume_tasks(id)
  Run.clear(id, 'is_halted')
  if call('EXISTS', Key.held .. id) == 1 then add_chore('release ' .. id) end
end

-- `decision` is what the run's field of that name becomes.
function record_decision(answer, worker, decision)
  local id = answer.run_id
  if answer.handlers then Run.set(id, {handlers = answer.handlers}) end
  -- Replay finds a decision's commands straight after it, so they are all written before any has an effect.
  local number = append_event(id, 'DecisionTaskCompleted', answer.facts .. ',"commands":' .. whole(#answer.commands)
    .. (answer.has_more and ',"more":true' or '') .. ',"worker":' .. cjson.encode(worker.name or '')
    .. (worker.build_since and ',"build":' .. cjson.encode(worker.build_id) .. ',"build_since":' .. worker.build_since
    or ''))
  Run.set(id, {seen = answer.seen, note = answer.note, decision = decision, decided_at = whole(number),
    wanted = answer.wanted, unread = answer.unread})
  for _, command in ipairs(answer.commands) do append_event(id, command.type, command.attributes) end
end

function note_if_stuck(answer)
  local id = answer.run_id
  if answer.is_stuck then
    Run.set(id, {is_stuck = 1})
    call('ZADD', Key.stuck, 'NX', now, id)
  else
    Run.clear(id, 'tries', 'is_stuck', 'requirement')
    call('ZREM', Key.stuck, id)
  end
end

function close_as_decided(id, run, closing, late_signals)
  local more = #late_signals + (run.backlog_bytes and call('ZCARD', Key.signals .. run.first_key) or 0)
  local unread, note, facts = closing.unread_signals + more, closing.note, {}
  if more > 0 then
    note = (note and note .. ', and ' or 'it closed with ') .. more .. (more == 1 and ' signal' or ' signals')
      .. ' that had not reached its code'
  end
  if unread > 0 then facts[1] = '"unread_signals":' .. unread end
  if closing.ended_children then facts[#facts + 1] = '"terminated_children":' .. closing.ended_children end
  close_run(id, closing.status, closing.payload, facts[1] and table.concat(facts, ','))
  if note then Run.set(id, {note = note}) end
end

-- For a decision that has only refused updates, and so leaves nothing in the history. Returns a `Fate`.
function commit_refusals(answer, run)
  local id = answer.run_id
  refuse_updates(run.first_key, answer.refusals)
  if run.tries then
    Run.set(id, {note = answer.note})
    note_if_stuck(answer)
  end
  Run.set(id, {decision = NextDecision.NONE})
  if run.has_news == '1' then queue_decision(id, run.decider_list) end
  if run.backlog_bytes then let_signals_in(id) end
  return Fate.COMMITTED
end

-- Redis may have lost what was written for this decision: a request's steps, large values, or a map's items.
function has_all_that_was_written(answer)
  for _, proof in ipairs(answer.proofs) do
    if not earlier_reply(proof) then return false end
  end
  for _, value in ipairs(answer.new_values) do
    if not is_whole_value(value) then return false end
  end
  for _, command in ipairs(answer.commands) do
    if command.map and call('LLEN', Key.map_items .. command.map.stage) ~= command.map.staged then return false end
  end
  return true
end

-- For an answer that is void. If it only repeats one that was committed, its items have no expiry.
function drop_unused_items(answer)
  for _, command in ipairs(answer.commands) do
    if command.map and call('PTTL', Key.map_items .. command.map.stage) > 0 then drop_items(command.map.stage) end
  end
end

-- Returns a `Fate`.
function commit_decision(answer, run, worker)
  local id, late_signals = answer.run_id, false
  if not has_all_that_was_written(answer) then
    queue_decision(id, run.decider_list, true)
    return Fate.VOID
  end
  if answer.has_messages then
    if accepts_withdrawn(run.first_key, answer.commands) then
      queue_decision(id, run.decider_list, true)
      return Fate.VOID
    elseif must_wait_to_signal(id, answer.commands) then
      pause_decisions(id, 50)
      return Fate.VOID
    end
  end
  if run.backlog_bytes and (answer.closing or answer.will_end) and let_signals_in(id, answer.wanted, 2000) then
    hold_signals(id)
    queue_decision(id, run.decider_list, true)
    return Fate.VOID
  end
  if answer.closing or answer.continuation then
    local late, length = read_events(id, answer.checked)
    if not length and answer.checked + #late < call('LLEN', Key.history .. id) then
      hold_signals(id)
      return Fate.OUTRUN
    end
    late_signals = signals_among(late)
    local yields = answer.closing and answer.closing.yields_to_signals and #late_signals > 0 and not run.closing_until
    if yields or (answer.continuation and not is_staged(answer.continuation.stage, answer.continuation.staged)) then
      hold_signals(id)
      queue_decision(id, run.decider_list, true)
      return Fate.VOID
    end
  end

  if answer.is_stuck or run.tries or run.is_stuck then note_if_stuck(answer) end
  if run.unfit and not may_take(worker.build, run.unfit) then Run.clear(id, 'unfit') end
  record_decision(answer, worker, answer.has_more and answer.token or NextDecision.NONE)
  if answer.chunks[1] then
    local stream, round = stream_of_run(id, run.run_key)
    add_chunks(stream, answer.chunks, whole(round + 1), '', 0)
  end
  if answer.refusals[1] then refuse_updates(run.first_key, answer.refusals) end
  if answer.has_more then
    if answer.will_end then Run.set(id, {is_halted = answer.seen}) end
  else
    if run.closing_until then Run.clear(id, 'closing_until') end
    if run.has_news == '1' or answer.leaves_news then queue_decision(id, run.decider_list) end
  end
  for _, command in ipairs(answer.commands) do
    carry_out(id, run.run_key, command)
  end
  if answer.has_more then return Fate.PART_COMMITTED end

  if answer.closing then
    close_as_decided(id, run, answer.closing, late_signals)
  elseif answer.continuation then
    continue_as_new(id, run.run_key, answer.continuation, late_signals)
  else
    if run.is_halted and tonumber(answer.seen) >= tonumber(run.is_halted) then resume_tasks(id) end
    if run.backlog_bytes then let_signals_in(id) end
  end
  if has_added_chore then do_chores() end
  return Fate.COMMITTED
end
