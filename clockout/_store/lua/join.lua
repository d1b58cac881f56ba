#!lua flags=allow-oom
-- Add a worker to the fleet, or bring one back that was taken for dead.
-- In: incarnation, name, host, pid, lease, task lists, RQ's version, Python's, then further fields for its hash.
--     With no name it is a guest, which holds a lease only in order to decide.
-- Out: 'ok', or 'name' if a live worker has the name.
-- include: rq, history
local incarnation, name, host, pid, lease, lists = unpack(ARGV, 1, 6)
local worker, rq_worker = K.worker .. incarnation, K.rq_worker .. name
if name == '' then
  call('HSET', worker, 'name', 'starter', 'guest', 1, 'reported', 1, 'host', '', 'lists', '', 'lease', lease,
    'until', now + lease)
  call('PERSIST', worker)
  call('ZADD', K.leases, now + lease, incarnation)
  return 'ok'
end

local holder = call('HGET', K.names, name)
if holder and holder ~= incarnation and tonumber(call('ZSCORE', K.leases, holder) or 0) > now then return 'name' end
if not holder and call('EXISTS', rq_worker) == 1 and call('HEXISTS', rq_worker, 'death') == 0 then return 'name' end

call('SET', K.format, C.format, 'NX')
call('HSET', K.names, name, incarnation)
call('HSET', worker, 'name', name, 'host', host, 'pid', pid, 'lease', lease, 'lists', lists, 'until', now + lease,
  'joined', now, unpack(ARGV, 9))
call('PERSIST', worker)
call('HDEL', worker, 'revoked')
call('ZADD', K.leases, now + lease, incarnation)
call('SADD', K.host .. host, incarnation)
call('ZREM', K.lost .. host, name)

if holder ~= incarnation then call('DEL', rq_worker) end
call('HSET', rq_worker, 'birth', rq_now(), 'last_heartbeat', rq_now(), 'queues', lists, 'pid', pid, 'hostname', host,
  'ip_address', 'unknown', 'version', ARGV[7], 'python_version', ARGV[8], 'state', 'idle', 'clockout', incarnation)
call('PEXPIRE', rq_worker, lease + 60000)
call('SADD', K.rq_workers, rq_worker)
for _, list in ipairs(split(lists)) do
  call('SADD', K.rq_workers_of .. list, rq_worker)
  call('SADD', K.queues, K.queue .. list)
end

-- A new worker may bring the code that stuck runs are waiting for.
for _, run in ipairs(call('ZRANGE', K.stuck, 0, 499)) do
  if call('HGET', K.run .. run, 'decision') == 'waiting' then
    call('HSET', K.run .. run, 'tries', 0)
    set_timer('decide ' .. run, 0)
  end
end
return 'ok'
