#!lua flags=allow-oom
-- Decide about a chosen worker that has not accepted its order within a lease.
-- In: the request's key, incarnation. Out: the order's state.
-- include: workers
local request, incarnation = ARGV[1], ARGV[2]
if order_state(request, incarnation) == 'ordered' then
  local lease_end, lease = unpack(call('HMGET', K.worker .. incarnation, 'until', 'lease'))
  -- One that has been silent for half its lease is probably dead, and to replace it would retire one too many.
  if lease and lease_end - now > lease / 2 then
    withdraw_order(request, incarnation)
  else
    note_order(request, incarnation, 'state', 'lost')
  end
end
return order_state(request, incarnation) or 'lost'
