local incarnation, poller = args.incarnation, args.poller
local call_name, deciding = incarnation .. '.' .. poller .. '.' .. args.call_number, Key.deciding .. incarnation
local worker = Worker.read(incarnation, 'name', 'last_call' .. poller, 'lease_end', 'order', 'is_draining', 'is_quiet',
  'build', 'build_id', 'build_since', 'sessions')
local claimed, bytes_left = {}, 65536

-- The run, if its decision is in this state.
local function read_if(id, decision)
  local run = Run.read(id, 'decision', 'run_key', 'name', 'seen', 'format', 'decider_list', 'tries', 'has_asks',
    'unfit', 'offered_to', 'backlog_bytes', 'timeout')
  if run.decision ~= decision then return false end
  if run.format ~= Const.format then upgrade_run(id) end
  return run
end

local function token_for(place)
  return call_name .. '.' .. whole(place)
end

local function deliver(id, token, run, with_news)
  local news, length, bytes = false, false, 0
  if with_news then news, length, bytes = read_events(id, tonumber(run.seen)) end
  local updates, update_bytes = false, 0
  if with_news and run.has_asks and not (run.backlog_bytes and is_behind_with_signals(id)) then
    updates, update_bytes = waiting_updates(Run.get(id, 'first_key'))
  end
  bytes_left = bytes_left - bytes - update_bytes
  claimed[#claimed + 1] = ClaimedDecision({run_id = id, token = token, key = run.run_key, name = run.name,
    now = wall_now, seen = run.seen, news = news, updates = updates, build_since = worker.build_since,
    length = length or call('LLEN', Key.history .. id), requirement = run.tries and Run.get(id, 'requirement'),
    unfit = run.unfit, has_backlog = run.backlog_bytes})
end

local function claim(id, run, with_news)
  local token = token_for(#claimed + 1)
  Run.set(id, {decision = token})
  if run.offered_to == incarnation then
    Run.set(id, {offered_to = '', has_news = ''})
    clear_timer('decide ' .. run.decider_list, id)
  end
  call('HSET', deciding, token, id)
  deliver(id, token, run, with_news)
end

local function take_answer(answer)
  local id = answer.run_id
  local run = Run.read(id, 'decision', 'run_key', 'decider_list', 'has_news', 'tries', 'is_stuck', 'is_halted',
    'closing_until', 'first_key', 'has_asks', 'unfit', 'backlog_bytes')
  call('HDEL', deciding, answer.token)
  if run.decision ~= answer.token then return Fate.VOID end
  if answer.verb == Verb.COMMIT or answer.verb == Verb.REFUSE then
    local fate = answer.verb == Verb.COMMIT and commit_decision(answer, run, worker) or commit_refusals(answer, run)
    if run.has_asks and fate == Fate.COMMITTED then see_to_asks(id, answer.leaves_updates) end
    return fate
  end
  if answer.unfit then Run.set(id, {unfit = answer.unfit}) end
  if answer.verb == Verb.HAND_BACK then
    queue_decision(id, run.decider_list, true)
  elseif answer.verb == Verb.DEFER and not args.for_shutdown then
    defer_decision(id, run.decider_list, answer.note, answer.requirement, worker.build)
  else
    postpone_decision(id, answer.note, answer.verb == Verb.STUCK, answer.verb == Verb.WAIT_FOR_ROOM)
  end
  return Fate.VOID
end

-- A decision that has failed before, or that may need a long replay, is claimed alone.
local function claim_from_lists()
  for _, list in ipairs(args.decider_lists) do
    local is_own, id = list == Const.own_list .. incarnation
    for _ = 1, 200 do
      id = call('LPOP', Key.decisions .. list)
      if not id then break end
      local run = read_if(id, is_own and NextDecision.POSTPONED or NextDecision.QUEUED)
      -- Its timer is about to close one that is overdue.
      if run and run.timeout ~= '0' and is_overdue('timeout', id) then run = false end
      local fitter = run and not is_own and fitter_decider(worker.build, list, run.unfit)
      if fitter then
        offer_decision(id, fitter)
      elseif run and (not is_own or run.offered_to == incarnation) then
        local goes_alone = run.tries or tonumber(run.seen) > 1000
        if goes_alone and #claimed > 0 then call('LPUSH', Key.decisions .. list, id) else claim(id, run, true) end
        if goes_alone or #claimed == args.want or bytes_left <= 0 then return end
      end
    end
    if id then ring(Key.decision_bell .. list) end
  end
end

-- A worker that takes no other work goes on deciding the runs of its sessions, since no other decider may be left.
local function claim_for_own_sessions()
  local lists = table.concat(args.decider_lists, ',')
  for _, holder in ipairs(holders_in(incarnation)) do
    for _, session in ipairs(call('SRANDMEMBER', Key.sessions_of .. holder, 20)) do
      local id = Session.get(session, 'run_id')
      local run = read_if(id, NextDecision.QUEUED)
      if run and has_name(lists, run.decider_list) and not (run.timeout ~= '0' and is_overdue('timeout', id)) then
        remove_near_an_end(Key.decisions .. run.decider_list, id)
        return claim(id, run, true)
      end
    end
  end
end

local function has_queries()
  for _, list in ipairs(args.decider_lists) do
    if call('EXISTS', Key.queried .. list) == 1 then return true end
  end
end

if args.want > 0 and worker.last_call and tonumber(args.call_number) <= tonumber(worker.last_call) then
  for place = 1, math.max(args.want, #args.answers) do
    local token = token_for(place)
    local id = call('HGET', deciding, token)
    local run = id and read_if(id, token)
    if run then deliver(id, token, run, true) else call('HDEL', deciding, token) end
  end
  return CommitReply({polling = Polling.REPEAT, claimed = claimed, has_queries = has_queries()})
end

local is_leased = worker.name and tonumber(worker.lease_end) > now
local is_open = is_leased and (args.for_shutdown or not is_stopping_or_quiet(worker))
local may_claim, fates = (is_open or is_leased and worker.sessions) and args.want > 0, {}
for i, answer in ipairs(args.answers) do
  fates[i] = take_answer(answer)
  if fates[i] == Fate.VOID then drop_unused_items(answer) end
  if fates[i] == Fate.PART_COMMITTED or fates[i] == Fate.OUTRUN then
    local run = read_if(answer.run_id, answer.token)
    if run and may_claim then
      claim(answer.run_id, run, false)
    elseif run then
      queue_decision(answer.run_id, run.decider_list, true)
    end
  end
end
if may_claim then
  Worker.set(incarnation, {['last_call' .. poller] = args.call_number})
  if #claimed == 0 and is_open then claim_from_lists() elseif #claimed == 0 then claim_for_own_sessions() end
end
if args.bell and call('EXISTS', Key.decisions .. string.sub(args.bell, #Key.decision_bell + 1)) == 1 then
  ring(args.bell)
end
return CommitReply({polling = is_open and Polling.OPEN or Polling.CLOSED, fates = fates, claimed = claimed,
  has_queries = may_claim and is_open and has_queries(), has_sessions = worker.sessions})
