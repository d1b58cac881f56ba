local name, tick = args.name, args.tick
local schedule = Schedule.read(name, 'deploy', 'next_tick', 'is_paused', 'last_id')
if not schedule.deploy then return Firing.STALE end
if tick then
  if schedule.deploy ~= tick.deploy or tonumber(schedule.next_tick) ~= tick.time or tick.time > now then
    return Firing.STALE
  end
  Schedule.set(name, {next_tick = whole(tick.following)})
  if schedule.is_paused then return Firing.PAUSED end
  local last = schedule.last_id
  if not tick.may_overlap and last and (is_unfinished(load_task(last)) or is_open_run(last)) then
    Schedule.add(name, 'skipped', 1)
    return Firing.SKIPPED
  end
end
if args.task then create_task(args.task.spec, args.task.id, args.task.data) else start_run(args.run) end
Schedule.set(name, {last_fired = now, last_id = (args.task or args.run).id})
return Firing.FIRED
