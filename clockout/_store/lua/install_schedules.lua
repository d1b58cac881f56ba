#!lua flags=allow-oom
-- Put a deploy's schedules in force, and report when each is next due.
-- A worker that has just started always wins. Later, it only takes over from a deploy that has no worker left.
-- In: app, deploy, whether the worker has just started, the app's type names (each between newlines), then for each
--     schedule: name, timing, rule, first tick, and what it does (JSON).
-- Out: the time, the schedules that it removed, then for each schedule its next tick, or 0 if another form is in force.
-- include: base
local app, deploy, fresh, types = ARGV[1], ARGV[2], ARGV[3] == '1', ARGV[4]
local KEEP = 30 * 86400
local reply, mine = {now, {}}, {}

local function yields(other)
  return fresh or not other or other == deploy or call('EXISTS', K.deploy .. other) == 0
end

-- Unrelated apps are often both in a module named `tasks`. Two versions of one app have some type in common.
local function is_this_app(module, names)
  if module ~= app then return false end
  for name in string.gmatch(names, '[^\n]+') do
    if string.find(types, '\n' .. name .. '\n', 1, true) then return true end
  end
  return not string.find(types, '[^\n]')
end

-- An app with no schedules is recorded only when it has had some, for it must keep an older worker from restoring them.
local matters = #ARGV > 4
for i = 5, #ARGV, 5 do
  local name, timing = ARGV[i], ARGV[i + 1]
  local key = K.schedule .. name
  local other, old_timing, tick, removed = unpack(call('HMGET', key, 'deploy', 'timing', 'next', 'removed'))
  mine[name] = true
  if yields(other) then
    if timing ~= old_timing or removed then tick = ARGV[i + 3] end
    call('HSET', key, 'format', C.format, 'app', app, 'types', types, 'deploy', deploy, 'timing', timing,
      'rule', ARGV[i + 2], 'next', tick, 'action', ARGV[i + 4])
    call('HDEL', key, 'removed')
    call('EXPIRE', key, KEEP)
    call('SADD', K.schedules, name)
    reply[#reply + 1] = tonumber(tick)
  else
    reply[#reply + 1] = 0
  end
end
for _, name in ipairs(call('SMEMBERS', K.schedules)) do
  local owner, other, names, removed = unpack(call('HMGET', K.schedule .. name, 'app', 'deploy', 'types', 'removed'))
  if not owner then
    call('SREM', K.schedules, name)
  elseif not mine[name] and is_this_app(owner, names) and yields(other) then
    if not removed then table.insert(reply[2], name) end
    call('HSET', K.schedule .. name, 'deploy', deploy, 'removed', 1)
    matters = true
  end
end
if matters then call('SET', K.deploy .. deploy, 1, 'EX', 60) end
return reply
