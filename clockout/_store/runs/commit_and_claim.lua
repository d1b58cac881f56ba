local incarnation, poller = args.incarnation, args.poller
local token, deciding = incarnation .. '.' .. poller .. '.' .. args.call_number, Key.deciding .. incarnation
local worker = Worker.read(incarnation, 'name', 'last_call' .. poller, 'lease_end', 'order', 'is_draining', 'is_quiet')

local function deliver(id)
  local run = Run.read(id, 'run_key', 'name', 'seen')
  return ClaimedDecision({run_id = id, key = run.run_key, name = run.name, now = now, seen = run.seen,
    length = call('LLEN', Key.history .. id), news = call('LRANGE', Key.history .. id, run.seen, run.seen + 199)})
end

local function commit(answer, run)
  local id = answer.run_id
  if (answer.closing or answer.continuation) and run.has_news == '1' then
    queue_decision(id, run.decider_list, true)
    return false
  end
  if run.tries then
    Run.clear(id, 'tries', 'is_stuck')
    call('ZREM', Key.stuck, id)
  end
  Run.set(id, {decision = NextDecision.NONE, seen = answer.seen, note = answer.note})
  -- Replay finds a decision's commands straight after it, so they are all written before any has an effect.
  append_event(id, 'DecisionTaskCompleted', '"seen":' .. answer.seen .. ',"now":' .. answer.began
    .. ',"commands":' .. #answer.commands .. ',"worker":' .. cjson.encode(worker.name or ''))
  for _, command in ipairs(answer.commands) do append_event(id, command.type, command.attributes) end
  if run.has_news == '1' then queue_decision(id, run.decider_list) end
  for _, command in ipairs(answer.commands) do
    if COMMANDS[command.type] then COMMANDS[command.type](id, run.run_key, command) end
  end
  if answer.closing then close_run(id, answer.closing.status, answer.closing.payload) end
  if answer.continuation then continue_as_new(id, run.run_key, answer.continuation) end
  if answer.closing or answer.continuation then do_chores() end
  return true
end

-- Returns whether the answer became history.
local function take(answer)
  local run = Run.read(answer.run_id, 'decision', 'run_key', 'decider_list', 'has_news', 'tries')
  call('HDEL', deciding, answer.token)
  if run.decision ~= answer.token then return false end
  if answer.verb == Verb.COMMIT then return commit(answer, run) end
  if answer.verb == Verb.HAND_BACK then
    queue_decision(answer.run_id, run.decider_list, true)
  else
    postpone_decision(answer.run_id, answer.note, answer.verb == Verb.STUCK)
  end
  return false
end

local function claim_next()
  for _, list in ipairs(args.decider_lists) do
    for _ = 1, 200 do
      local id = call('LPOP', Key.decisions .. list)
      if not id then break end
      if Run.get(id, 'decision') == NextDecision.QUEUED then
        Run.set(id, {decision = token})
        call('HSET', deciding, token, id)
        return deliver(id)
      end
    end
  end
end

if args.want and worker.last_call and tonumber(args.call_number) <= tonumber(worker.last_call) then
  local id = call('HGET', deciding, token)
  local is_held = id and Run.get(id, 'decision') == token
  if not is_held then call('HDEL', deciding, token) end
  return Decided({polling = Polling.REPEAT, claimed = is_held and deliver(id)})
end

local committed, claimed = args.answer and take(args.answer), false
local is_open = worker.name and tonumber(worker.lease_end) > now
  and (args.for_shutdown or not is_stopping_or_quiet(worker))
if is_open and args.want then
  Worker.set(incarnation, {['last_call' .. poller] = args.call_number})
  claimed = claim_next()
end
if args.bell and call('EXISTS', Key.decisions .. string.sub(args.bell, #Key.decision_bell + 1)) == 1 then
  ring(args.bell)
end
return Decided({polling = is_open and Polling.OPEN or Polling.CLOSED, committed = committed, claimed = claimed})
