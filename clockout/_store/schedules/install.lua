local deploy, types = args.deploy, '\n' .. table.concat(args.types, '\n') .. (#args.types > 0 and '\n' or '')
local KEEP = 30 * 86400

local function may_replace(other)
  return args.just_started or not other or other == deploy or call('EXISTS', Key.deploy .. other) == 0
end

-- Unrelated apps are often both in a module named `tasks`. Two versions of one app have some type in common.
local function is_this_app(schedule)
  if schedule.app ~= args.app then return false end
  for name in string.gmatch(schedule.types, '[^\n]+') do
    if string.find(types, '\n' .. name .. '\n', 1, true) then return true end
  end
  return #args.types == 0
end

local function put_in_force(plan)
  local old = Schedule.read(plan.name, 'deploy', 'timing', 'next_tick', 'is_removed')
  if not may_replace(old.deploy) then return 0 end
  local tick = (plan.timing ~= old.timing or old.is_removed) and whole(plan.first_tick) or old.next_tick
  Schedule.set(plan.name, {format = Const.format, app = args.app, types = types, deploy = deploy, timing = plan.timing,
    rule = plan.rule, next_tick = tick, action = plan.action})
  Schedule.clear(plan.name, 'is_removed')
  call('EXPIRE', Schedule.key(plan.name), KEEP)
  call('SADD', Key.schedules, plan.name)
  return tick
end

local ticks, removed, mine = {}, {}, {}
for i, plan in ipairs(args.plans) do ticks[i], mine[plan.name] = put_in_force(plan), true end

-- An app with no schedules is recorded only when it has had some, for it must keep an older worker from restoring them.
local matters = #args.plans > 0
for _, name in ipairs(call('SMEMBERS', Key.schedules)) do
  local schedule = Schedule.read(name, 'app', 'deploy', 'types', 'is_removed')
  if not schedule.app then
    call('SREM', Key.schedules, name)
  elseif not mine[name] and is_this_app(schedule) and may_replace(schedule.deploy) then
    if not schedule.is_removed then removed[#removed + 1] = name end
    Schedule.set(name, {deploy = deploy, is_removed = 1})
    matters = true
  end
end
if matters then call('SET', Key.deploy .. deploy, 1, 'EX', 60) end
return Installed({now = now, removed = removed, ticks = ticks})
