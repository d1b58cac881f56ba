local incarnation = args.incarnation
local worker = Worker.read(incarnation, 'name', 'lease', 'task_lists', 'order', 'order_run', 'order_timeout',
  'is_quiet', 'concurrency')

local is_leased = worker.name and call('ZSCORE', Key.leases, incarnation)
if is_leased then
  extend_lease(incarnation, worker.lease)
  Worker.set(incarnation, {periodic = args.periodic, periodic_count = args.periodic_count})
  if args.is_draining then Worker.set(incarnation, {is_draining = 1}) end
end

local is_recovering = recover_the_dead(args.outage_gap)
local next_timer = fire_timers()
local is_ordered, must_retire = review_order(incarnation, worker)
if not is_leased then
  return Beat({standing = Standing.GONE, next_timer = next_timer, is_recovering = is_recovering,
    must_retire = must_retire, order_timeout = worker.order_timeout, is_quiet = worker.is_quiet,
    revocations = lost_claims(incarnation)})
end

ring_for_decisions({Const.shutdown_list})
local has_decisions = ring_for_decisions(args.decider_lists)
local has_tasks, has_suspects = ring_for_tasks(worker)
if prune_registries(worker) then next_timer = 0 end
local revocations, is_running = review_claims(incarnation, worker.name)
local is_quiet = worker.is_quiet or call('EXISTS', Key.suspended) == 1
keep_types()

local standing = Standing.MEMBER
if call('HGET', Key.names, worker.name) ~= incarnation then
  standing = Standing.DISPLACED
elseif not RqWorker.get(worker.name, 'birth') then
  standing = Standing.GONE
else
  local state = is_running and 'busy' or is_quiet and 'suspended' or 'idle'
  RqWorker.set(worker.name, {last_heartbeat = rq_now(), state = state})
  call('PEXPIRE', RqWorker.key(worker.name), worker.lease + 60000)
end

return Beat({standing = standing, next_timer = next_timer, is_recovering = is_recovering, is_ordered = is_ordered,
  must_retire = must_retire, order_timeout = worker.order_timeout, has_order_waiting = has_order_waiting(incarnation),
  is_quiet = is_quiet, has_tasks = has_tasks, has_suspects = has_suspects, has_decisions = has_decisions,
  is_running = is_running, is_deciding = call('EXISTS', Key.deciding .. incarnation) == 1, revocations = revocations})
