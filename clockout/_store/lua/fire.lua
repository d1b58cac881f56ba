#!lua
-- Fire one tick of a schedule, if nobody else has; or with no tick, fire it on request.
-- In: name, deploy, the tick, the next tick, whether overlap is allowed, id, 'task' or 'run', then the task's data
--     and spec, or the run's spec.
-- Out: 'fired', 'skipped' (the last one is unfinished), 'paused' or 'stale'.
-- include: runs
local key, tick, id = K.schedule .. ARGV[1], ARGV[3], ARGV[6]
local deploy, due, paused, last = unpack(call('HMGET', key, 'deploy', 'next', 'paused', 'last_id'))
if not deploy then return 'stale' end
if tick ~= '' then
  if deploy ~= ARGV[2] or due ~= tick or tonumber(tick) > now then return 'stale' end
  call('HSET', key, 'next', ARGV[4])
  if paused then return 'paused' end
  if ARGV[5] == '0' and last
    and (is_unfinished(load_task(last)) or call('HGET', K.run .. last, 'status') == 'running') then
    call('HINCRBY', key, 'skipped', 1)
    return 'skipped'
  end
end
if ARGV[7] == 'task' then create_task(task_spec(ARGV, 9), id, ARGV[8]) else start_run(ARGV, 8) end
call('HSET', key, 'last', now, 'last_id', id)
return 'fired'
