#!lua flags=allow-oom
-- Record how a worker's stop is going. In: incarnation, 'report' or 'hooks', and its JSON.
-- include: workers
local incarnation, field = ARGV[1], ARGV[2]
local name, order = unpack(call('HMGET', K.worker .. incarnation, 'name', 'order'))
if name then call('HSET', K.worker .. incarnation, 'reported', 1, 'draining', 1) end
if not order then return end
note_order(order, incarnation, field, ARGV[3])
if order_state(order, incarnation) ~= 'lost' then note_order(order, incarnation, 'state', 'reported') end
