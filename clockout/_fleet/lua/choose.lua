leave_proof(args.proof)
local action, selection, key = args.action, cjson.decode(args.selection), args.key
local round = args.in_place_of or Const.first_round
local is_request = action == Action.RETIRE or action == Action.RESTART
local is_switch = action == Action.QUIET or action == Action.RESUME
local quiets = action == Action.QUIET or action == Action.PLAN_QUIET
local resumes = action == Action.RESUME or action == Action.PLAN_RESUME
local before = is_request and Request.get(key, 'round' .. round) or earlier_reply(key)
if before then return before end

if is_request then
  local run = Run.read(args.run_id, 'status', 'run_key', 'started')
  if run.status ~= 'running' or run.run_key ~= key then return cjson.encode({outcome = Choice.CLOSED}) end
  if not args.in_place_of and wall_now - run.started > Const.request_expiry then
    return cjson.encode({outcome = Choice.EXPIRED})
  end
end

local function is_candidate(worker)
  if quiets then return selection.workers or not worker.is_quiet end
  if resumes then return selection.workers or worker.is_quiet end
  return not (args.in_place_of and order_state(key, worker.id))
end

selection.with_deciders = selection.all and (action == Action.RESTART or action == Action.PLAN_RESTART)
local fleet, eligible = survey(selection)
local candidates = {}
for _, worker in ipairs(eligible) do
  if is_candidate(worker) then candidates[#candidates + 1] = worker end
end

local wanted = selection.count or (selection.workers and #selection.workers) or #candidates
if selection.to and resumes then
  wanted = math.max(selection.to - (#eligible - #candidates), 0)
elseif selection.to then
  wanted = math.max((quiets and #candidates or #eligible) - selection.to, 0)
end
if args.in_place_of then wanted = math.min(wanted, 1) end

local reply = {outcome = Choice.OK, wanted = wanted, eligible = #candidates, names = {}, chosen = {}}
if wanted > #candidates then
  reply.outcome = selection.workers and Choice.UNKNOWN_NAME or Choice.TOO_FEW
elseif selection.keep and wanted > 0 and #eligible - wanted < selection.keep then
  reply.outcome = Choice.BELOW_KEEP
end
if reply.outcome ~= Choice.OK then
  for i = 1, selection.workers and #candidates or math.min(#candidates, 10) do reply.names[i] = candidates[i].name end
  return cjson.encode(reply)
end

for i, worker in ipairs(pick(fleet, candidates, wanted)) do
  local code = Worker.read(worker.id, 'build', 'decider_lists')
  reply.chosen[i] = {incarnation = worker.id, name = worker.name, host = worker.host, lease = worker.lease / 1000,
    running = worker.running, last_of = worker.last_of, empties_host = worker.empties_host,
    build = code.build or '', decider_lists = code.decider_lists or '', sessions = tonumber(worker.sessions or 0)}
  if action == Action.RETIRE then
    give_order(key, args.run_id, worker.id, selection.timeout)
  elseif action == Action.RESTART then
    give_turn(key, worker.id)
  elseif is_switch then
    if action == Action.QUIET then Worker.set(worker.id, {is_quiet = 1}) else Worker.clear(worker.id, 'is_quiet') end
    ring(Key.worker_bell .. worker.id)
  end
end
if action == Action.RESTART and selection.all then note_restart_of_all(key, args.run_id, args.selection) end
reply = cjson.encode(reply)
if is_request then
  Request.set(key, {['round' .. round] = reply})
  call('EXPIRE', Request.key(key), 2 * WEEK)
elseif is_switch then
  remember_reply(key, reply)
end
return reply
