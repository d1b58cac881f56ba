local incarnation, poller, role, want = args.incarnation, args.poller, args.role, args.want
local token = incarnation .. '.' .. poller .. '.' .. args.call_number
local worker = Worker.read(incarnation, 'name', 'last_call' .. poller, 'lease_end', 'order', 'is_draining', 'is_quiet',
  'runs_rq_jobs')
local claimed, rejected = {}, {}

local function reject(id, why)
  rejected[#rejected + 1] = Rejection({id = id, why = why})
end

-- A list may name a key that is no hash, which then has no `data`.
local function read(id)
  local task = Task.try_read(id, 'native', 'data', 'options', 'failures', 'details', 'run_id', 'pending_failure',
    'deferrals', 'enqueued_at', 'cancel', 'status', 'is_suspect', 'start_within', 'outcome')
  return task
end

local function deliver(id, list, task)
  claimed[#claimed + 1] = ClaimedTask({id = id, task_list = list, format = task.native,
    data = task.native and task.data or call('HGETALL', Task.key(id)), options = task.options,
    needs = task.native and task.native ~= Const.format and Task.get(id, 'needs'),
    failures = task.failures, details = task.details, run_id = task.run_id, deferrals = task.deferrals,
    pending_failure = task.pending_failure or task.cancel, enqueued_at = task.enqueued_at})
end

local function deliver_again()
  for _, claim in ipairs(claims_of(incarnation, poller)) do
    if claim.token == token then
      if Task.get(claim.id, 'claim') == token then
        deliver(claim.id, claim.list, read(claim.id))
      else
        drop_claim_and_records(claim.id, token, claim.list)
      end
    end
  end
end

local function claim(id, list)
  local task = read(id)
  if not task.data then return reject(id, Why.MISSING) end
  -- RQ runs whatever is on a list, and a job may well enqueue its own id again.
  if task.status ~= 'queued' and (task.native or task.status == 'canceled') then return end
  if task.outcome then  -- It had failed, and RQ's tools have requeued it.
    revive(id)
    task = read(id)
  end
  if task.is_suspect and role == PollerRole.MANY_SLOTS and not task.pending_failure then
    call('RPUSH', Key.suspects .. list, id)
    return ring(Key.worker_bell .. incarnation)
  end
  if task.run_id and not admit_task_of_run(id, task.run_id, worker.name) then return end
  Task.set(id, {status = 'started', claim = token, worker_name = worker.name, started_at = rq_now(),
    last_heartbeat = rq_now(), execution = task.native and '' or token})
  if task.start_within then clear_timer('start ' .. id) end
  if not task.native then
    call('PERSIST', Task.key(id))
    add_execution(id, token, worker.name, true)
  end
  deliver(id, list, task)
  return true
end

local function claim_from_lists()
  local budget = want + 200  -- Bounds the work on a list that is full of dead ids.
  for _, list in ipairs(args.task_lists) do
    local source = (role == PollerRole.SUSPECTS and Key.suspects or Key.queue) .. list
    while #claimed < want and budget > 0 do
      local ids = call('LPOP', source, whole(want - #claimed))
      if not ids or #ids == 0 then
        if worker.runs_rq_jobs then ring(Key.empty_bell .. list) end
        break
      end
      budget = budget - #ids
      local taken = {}
      for _, id in ipairs(ids) do
        if claim(id, list) then taken[#taken + 1] = id end
      end
      record_claims(incarnation, taken, token, list)
    end
    if budget <= 0 then ring(Key.task_bell .. list) end
  end
end

local function pass_the_bell_on(bell)
  local list = string.sub(bell, #Key.task_bell + 1)
  if call('EXISTS', Key.queue .. list) == 1 then
    ring(bell)
  elseif worker.runs_rq_jobs then
    ring(Key.empty_bell .. list)
  end
end

local function update_rq_worker(tally)
  local name = worker.name
  if tally.succeeded > 0 then RqWorker.add(name, 'succeeded', whole(tally.succeeded)) end
  if tally.failed > 0 then RqWorker.add(name, 'failed', tally.failed) end
  if tally.micros > 0 then
    call('HINCRBYFLOAT', RqWorker.key(name), RqWorker.seconds_worked, whole(tally.micros) .. 'e-6')
  end
  if #claimed == 0 or #claimed ~= #args.settlements then
    RqWorker.set(name, {state = call('EXISTS', Key.claims .. incarnation) == 1 and 'busy' or 'idle'})
  end
end

-- A repeat of the last call gets the same tasks, and an even older call, which the network delayed, gets none.
-- Settling twice is harmless, since the first time ends the claim.
local is_repeat = want > 0 and worker.last_call and tonumber(args.call_number) <= tonumber(worker.last_call)
if is_repeat then deliver_again() end

local tally = {succeeded = 0, failed = 0, micros = 0}
for _, settlement in ipairs(args.settlements) do
  local why = settle(settlement, worker.name, tally)
  if why and (why == Why.HAS_DEPENDENTS or not is_repeat) then reject(settlement.id, why) end
end

local is_leased, takes_orders = worker.name and tonumber(worker.lease_end) > now, role == PollerRole.ORDERS
local is_open = is_leased and (takes_orders or not (is_stopping_or_quiet(worker) or call('EXISTS', Key.suspended) == 1))
if want > 0 and not is_repeat then
  if worker.name then Worker.set(incarnation, {['last_call' .. poller] = args.call_number}) end
  if is_open then claim_from_lists() end
  if takes_orders and worker.order and #claimed > 0 then accept_order(worker.order, incarnation) end
end
if args.bell then pass_the_bell_on(args.bell) end
if is_leased and not takes_orders then update_rq_worker(tally) end

return Polled({polling = is_repeat and Polling.REPEAT or is_open and Polling.OPEN or Polling.CLOSED, claimed = claimed,
  rejected = rejected})
