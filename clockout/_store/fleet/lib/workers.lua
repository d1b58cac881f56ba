-- A worker's records.

-- Takes a worker's `order`, `is_draining` and `is_quiet`.
function is_stopping_or_quiet(worker)
  return worker.order or worker.is_draining or worker.is_quiet
end

function extend_lease(incarnation, lease)
  call('ZADD', Key.leases, now + lease, incarnation)
  Worker.set(incarnation, {lease_end = now + lease})
end

function remove_rq_worker(name, lists)
  local key = RqWorker.key(name)
  call('DEL', key, key .. ':executions')
  call('SREM', Key.rq_workers, key)
  for _, list in ipairs(split_names(lists)) do call('SREM', Key.rq_workers_of .. list, key) end
end

-- Take a worker out of the fleet. One that was lost keeps its hash for a while. If it returns, it must still obey its
-- order or stay quiet, and must stop the attempts that are no longer its own.
function remove_worker(incarnation, is_lost)
  local worker = Worker.read(incarnation, 'name', 'host', 'task_lists', 'order', 'is_draining', 'has_reported')
  close_own_list(incarnation)
  local claims = claims_of(incarnation)
  take_back(claims, {crashed = is_lost and not (worker.is_draining or worker.order), whole_worker = true})
  take_back_decisions(incarnation)
  call('ZREM', Key.leases, incarnation)
  call('DEL', Key.worker_bell .. incarnation)
  if not worker.name then return end

  call('SREM', Key.host .. worker.host, incarnation)
  if is_lost and not worker.has_reported then
    call('ZADD', Key.lost .. worker.host, now, worker.name)
    call('EXPIRE', Key.lost .. worker.host, 300)
  end
  if call('HGET', Key.names, worker.name) == incarnation then
    call('HDEL', Key.names, worker.name)
    remove_rq_worker(worker.name, worker.task_lists)
  end
  if worker.order then end_order(worker.order, incarnation) end
  if is_lost then
    Worker.set(incarnation, {lease_end = 0, revoked = cjson.encode(claims)})
    call('EXPIRE', Worker.key(incarnation), worker.order and WEEK or 3600)
  else
    call('DEL', Worker.key(incarnation))
  end
end
