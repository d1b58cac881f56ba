#!lua flags=allow-oom
-- The fleet's upkeep, for a client that waits on what may be the last worker. In: the gap that counts as an outage.
-- include: upkeep
recover_the_dead(tonumber(ARGV[1]))
if fire_timers() >= 0 then
  -- The caller will not come back on time for the next timer, so a worker must hear of it.
  call('HDEL', K.fleet, 'alarm')
  ring(K.timer_bell)
end
