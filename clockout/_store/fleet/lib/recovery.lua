-- Recovering the dead, which any worker does for the whole fleet.

-- Every upkeep leaves a pulse. A gap in it longer than `gap` was an outage, in which nobody could renew a lease, so
-- everybody gets a whole lease from now. Returns whether an expired lease is still waiting out that grace.
function recover_the_dead(gap)
  local fleet = Fleet.read('', 'pulse', 'outage')
  local outage = now - (fleet.pulse or 0) > gap and now or tonumber(fleet.outage or 0)
  Fleet.set('', {pulse = now, outage = outage})
  call('EXPIRE', Key.fleet, 3600)
  local expired = call('ZRANGEBYSCORE', Key.leases, 0, now, 'LIMIT', 0, 50)
  for _, incarnation in ipairs(expired) do
    if now > outage + (Worker.get(incarnation, 'lease') or 0) then remove_worker(incarnation, true) end
  end
  return #expired > 0 and call('ZCOUNT', Key.leases, 0, now) > 0
end
