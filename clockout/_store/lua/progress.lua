#!lua flags=allow-oom
-- Store a running task's heartbeat details.
-- In: id, token, details. Out: why the attempt should stop, or ''.
local claim, cancel = unpack(redis.call('HMGET', K.job .. ARGV[1], 'co_claim', 'co_cancel'))
if claim ~= ARGV[2] then return 'revoked' end
redis.call('HSET', K.job .. ARGV[1], 'co_details', ARGV[3])
return cancel or ''
