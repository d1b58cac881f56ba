local deploy = args.deploy
local KEEP = 30 * 86400

local function may_replace(other)
  return args.just_started or not other or other == deploy or call('EXISTS', Key.deploy .. other) == 0
end

local changes = 0

local function put_in_force(plan)
  local old = Schedule.read(plan.name, 'deploy', 'timing', 'next_tick', 'is_removed')
  if not may_replace(old.deploy) then return 0 end
  local tick = (plan.timing ~= old.timing or old.is_removed) and whole(plan.first_tick) or old.next_tick
  if args.just_started or old.deploy ~= deploy or old.is_removed then
    Schedule.set(plan.name, {format = Const.format, app = args.app, types = plan.types, deploy = deploy,
      timing = plan.timing, rule = plan.rule, next_tick = tick, action = plan.action,
      may_overlap = plan.may_overlap and '1' or ''})
    Schedule.clear(plan.name, 'is_removed')
    call('SADD', Key.schedules, plan.name)
    changes = changes + 1
  end
  call('EXPIRE', Schedule.key(plan.name), KEEP)
  return tick
end

local ticks, removed = {}, {}
for i, plan in ipairs(args.plans) do ticks[i] = put_in_force(plan) end

for _, unwanted in ipairs(args.unwanted) do
  local name = unwanted.name
  local schedule = Schedule.read(name, 'deploy', 'is_removed')
  if not schedule.deploy then
    call('SREM', Key.schedules, name)
  elseif schedule.deploy == unwanted.deploy and may_replace(schedule.deploy) then
    if not schedule.is_removed then removed[#removed + 1] = name end
    if schedule.deploy ~= deploy then changes = changes + 1 end
    Schedule.set(name, {deploy = deploy, is_removed = 1})
  end
end

if args.is_recorded then
  local types = Key.deploy .. deploy .. ':types'
  call('SET', Key.deploy .. deploy, 1, 'EX', 60)
  if args.types then call('SET', types, args.types) end
  call('EXPIRE', types, KEEP)
end
return Installed({removed = removed, ticks = ticks, changes = changes})
