local incarnation = args.incarnation
local worker = Worker.read(incarnation, 'host', 'why_host_stays')
if worker.why_host_stays then return worker.why_host_stays end
if not worker.host or not call('ZSCORE', Key.leases, incarnation) then return 'this worker has lost its lease' end

call('SREM', Key.host .. worker.host, incarnation)
local sibling = call('SRANDMEMBER', Key.host .. worker.host)
local lost = call('ZRANGEBYSCORE', Key.lost .. worker.host, now - 300000, '+inf', 'LIMIT', 0, 1)[1]
local why = ''
if sibling then
  why = (Worker.get(sibling, 'name') or 'another worker') .. ' is still on this host'
elseif lost then
  why = lost .. ' was lost on this host in the last 5 minutes, and may still be running'
end
Worker.set(incarnation, {why_host_stays = why})
return why
