-- A worker's records, and its part in a shutdown request.
-- In `request:<key>`, `<incarnation>:state` is ordered, accepted, reported, lost or withdrawn.
-- include: claims
local function order_state(request, incarnation)
  return call('HGET', K.request .. request, incarnation .. ':state')
end

local function note_order(request, incarnation, field, value)
  if order_state(request, incarnation) then call('HSET', K.request .. request, incarnation .. ':' .. field, value) end
end

local function withdraw_order(request, incarnation)
  note_order(request, incarnation, 'state', 'withdrawn')
  call('HDEL', K.worker .. incarnation, 'order', 'order_run', 'order_timeout')
  ring(K.worker_bell .. incarnation)
end

-- Take a worker out of the fleet. One that was lost keeps its hash for a while. If it returns, it must still obey its
-- order or stay quiet, and must stop the attempts that are no longer its own.
local function remove_worker(incarnation, lost)
  local worker = K.worker .. incarnation
  local name, host, lists, order, draining, reported =
    unpack(call('HMGET', worker, 'name', 'host', 'lists', 'order', 'draining', 'reported'))
  local own_list, orders, claims = C.own_list .. incarnation, {}, {}
  for _, claim in ipairs(claims_of(incarnation)) do
    if claim.list == own_list then
      drop_claim(claim.id, claim.token, own_list, true)
      orders[#orders + 1] = claim.id
    else
      claims[#claims + 1] = claim
    end
  end
  for _, id in ipairs(call('LRANGE', K.queue .. own_list, 0, 100)) do orders[#orders + 1] = id end
  for _, id in ipairs(orders) do
    local task = load_task(id)
    if task.run then conclude(task, 'failed', error_json('WorkerLost', 'the worker left without answering')) end
  end
  take_back(claims, lost and not (draining or order) and 'loss', {})
  take_back_decisions(incarnation)
  call('ZREM', K.leases, incarnation)
  call('DEL', K.queue .. own_list, K.task_bell .. own_list, K.worker_bell .. incarnation)
  if not name then return end

  call('SREM', K.host .. host, incarnation)
  if lost and not reported then
    call('ZADD', K.lost .. host, now, name)
    call('EXPIRE', K.lost .. host, 300)
  end
  if call('HGET', K.names, name) == incarnation then
    call('HDEL', K.names, name)
    call('DEL', K.rq_worker .. name, K.rq_worker .. name .. ':executions')
    call('SREM', K.rq_workers, K.rq_worker .. name)
    for _, list in ipairs(split(lists)) do call('SREM', K.rq_workers_of .. list, K.rq_worker .. name) end
  end
  if order then
    if order_state(order, incarnation) ~= 'reported' then note_order(order, incarnation, 'state', 'lost') end
    note_order(order, incarnation, 'gone', 1)
  end
  if lost then
    call('HSET', worker, 'until', 0, 'revoked', cjson.encode(claims))
    call('EXPIRE', worker, order and WEEK or 3600)
  else
    call('DEL', worker)
  end
end
