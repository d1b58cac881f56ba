#!lua
-- Put a task that failed, timed out or was cancelled back on its list.
-- In: id, nonce. Out: 'ok', 'missing', or the status that forbids it.
-- include: tasks
local id, before = ARGV[1], answered(ARGV[2])
if before then return before end
local task = load_task(id)
if not task.status then return 'missing' end
if task.claim then return 'started' end
if task.status ~= 'failed' and task.status ~= 'canceled' and task.status ~= 'stopped' then return task.status end
revive(id)
call('HDEL', K.job .. id, 'started_at', 'ended_at')
call('ZREM', K.failed .. task.list, id)
call('ZREM', K.canceled .. task.list, id)
if task.ours then call('DEL', K.results .. id) end
if task.close_within then set_timer('close ' .. id, task.close_within) end
requeue(task)
return answer(ARGV[2], 'ok')
