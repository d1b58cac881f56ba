local incarnation, poller, answer = args.incarnation, args.poller, args.answer
local token, deciding = incarnation .. '.' .. poller .. '.' .. args.call_number, Key.deciding .. incarnation
local worker = Worker.read(incarnation, 'name', 'last_call' .. poller, 'lease_end', 'order', 'is_draining', 'is_quiet')

local function deliver(id, with_news)
  local run = Run.read(id, 'run_key', 'name', 'seen', 'format', 'decider_list')
  local length = call('LLEN', Key.history .. id)
  return ClaimedDecision({run_id = id, key = run.run_key, name = run.name, now = now, length = length, seen = run.seen,
    news = with_news and read_events(id, tonumber(run.seen), length),
    is_shared = args.for_shutdown or (run.format == Const.format and has_first_release_decider(run.decider_list))})
end

local function claim(id, with_news)
  Run.set(id, {decision = token})
  call('HSET', deciding, token, id)
  return deliver(id, with_news)
end

local function take_answer()
  local id = answer.run_id
  local run = Run.read(id, 'decision', 'run_key', 'decider_list', 'has_news', 'tries', 'is_stuck', 'is_halted',
    'closing_until')
  call('HDEL', deciding, answer.token)
  if run.decision ~= answer.token then return Fate.VOID end
  if answer.verb == Verb.COMMIT then return commit_decision(answer, run, worker.name) end
  if answer.verb == Verb.HAND_BACK then
    queue_decision(id, run.decider_list, true)
  else
    postpone_decision(id, answer.note, answer.verb == Verb.STUCK, answer.verb == Verb.PARK)
  end
  return Fate.VOID
end

local function claim_next()
  for _, list in ipairs(args.decider_lists) do
    for _ = 1, 200 do
      local id = call('LPOP', Key.decisions .. list)
      if not id then break end
      if Run.get(id, 'decision') == NextDecision.QUEUED then return claim(id, true) end
    end
    if call('EXISTS', Key.decisions .. list) == 1 then ring(Key.decision_bell .. list) end
  end
end

if args.want and worker.last_call and tonumber(args.call_number) <= tonumber(worker.last_call) then
  local id = call('HGET', deciding, token)
  local is_held = id and Run.get(id, 'decision') == token
  if not is_held then call('HDEL', deciding, token) end
  return Decided({polling = Polling.REPEAT, claimed = is_held and deliver(id, true)})
end

local fate, claimed = answer and take_answer(), false
local goes_on = fate == Fate.PART_COMMITTED or fate == Fate.OUTRUN
local is_open = worker.name and tonumber(worker.lease_end) > now
  and (args.for_shutdown or not is_stopping_or_quiet(worker))
if is_open and args.want then
  Worker.set(incarnation, {['last_call' .. poller] = args.call_number})
  claimed = goes_on and claim(answer.run_id, false) or claim_next()
elseif goes_on then
  queue_decision(answer.run_id, Run.get(answer.run_id, 'decider_list'), true)
end
if args.bell and call('EXISTS', Key.decisions .. string.sub(args.bell, #Key.decision_bell + 1)) == 1 then
  ring(args.bell)
end
return Decided({polling = is_open and Polling.OPEN or Polling.CLOSED, fate = fate, claimed = claimed})
