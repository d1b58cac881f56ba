#!lua flags=allow-oom
-- Count a worker whose exit hooks have ended as off its host, and tell it whether it was the last one there.
-- In: incarnation. Out: '' for the last one; otherwise why the host must stay up.
-- include: base
local worker = K.worker .. ARGV[1]
local host, before = unpack(call('HMGET', worker, 'host', 'election'))
if before then return before end
if not host or not call('ZSCORE', K.leases, ARGV[1]) then return 'this worker has lost its lease' end
call('SREM', K.host .. host, ARGV[1])
local sibling = call('SRANDMEMBER', K.host .. host)
local lost = call('ZRANGEBYSCORE', K.lost .. host, now - 300000, '+inf', 'LIMIT', 0, 1)[1]
local verdict = ''
if sibling then
  verdict = (call('HGET', K.worker .. sibling, 'name') or 'another worker') .. ' is still on this host'
elseif lost then
  verdict = lost .. ' was lost on this host in the last 5 minutes, and may still be running'
end
call('HSET', worker, 'election', verdict)
return verdict
