#!lua flags=allow-oom
-- Put a deploy's schedules in force, and report when each is next due.
-- A worker that has just started always wins. Later, it only takes over from a deploy that has no worker left.
-- In: app, deploy, whether the worker has just started, then for each schedule: name, timing, rule, first tick,
--     and what it does (JSON).
-- Out: the time, then for each schedule its next tick, or 0 if another deploy's form of it is in force.
-- include: base
local app, deploy, fresh = ARGV[1], ARGV[2], ARGV[3] == '1'
local KEEP = 30 * 86400
local reply, mine = {now}, {}

local function yields(other)
  return fresh or not other or other == deploy or call('EXISTS', K.deploy .. other) == 0
end

-- An app with no schedules is recorded only when it has had some, for it must keep an older worker from restoring them.
local matters = #ARGV > 3
for i = 4, #ARGV, 5 do
  local name, timing = ARGV[i], ARGV[i + 1]
  local key = K.schedule .. name
  local other, old_timing, tick, removed = unpack(call('HMGET', key, 'deploy', 'timing', 'next', 'removed'))
  mine[name] = true
  if yields(other) then
    if timing ~= old_timing or removed then tick = ARGV[i + 3] end
    call('HSET', key, 'format', C.format, 'app', app, 'deploy', deploy, 'timing', timing, 'rule', ARGV[i + 2],
      'next', tick, 'action', ARGV[i + 4])
    call('HDEL', key, 'removed')
    call('EXPIRE', key, KEEP)
    call('SADD', K.schedules, name)
    reply[#reply + 1] = tonumber(tick)
  else
    reply[#reply + 1] = 0
  end
end
for _, name in ipairs(call('SMEMBERS', K.schedules)) do
  local owner, other = unpack(call('HMGET', K.schedule .. name, 'app', 'deploy'))
  if not owner then
    call('SREM', K.schedules, name)
  elseif owner == app and not mine[name] and yields(other) then
    call('HSET', K.schedule .. name, 'deploy', deploy, 'removed', 1)
    matters = true
  end
end
if matters then call('SET', K.deploy .. deploy, 1, 'EX', 60) end
return reply
