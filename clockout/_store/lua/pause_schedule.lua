#!lua flags=allow-oom
-- Pause a schedule or resume it. In: name, whether to pause.
local key = K.schedule .. ARGV[1]
if ARGV[2] == '0' then
  redis.call('HDEL', key, 'paused')
elseif redis.call('EXISTS', key) == 1 then
  redis.call('HSET', key, 'paused', 1)
end
