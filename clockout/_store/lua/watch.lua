#!lua flags=allow-oom
-- Elect the one worker that watches a list for RQ's producers, which ring no bell, and ring for them.
-- In: list, incarnation, for how many milliseconds. Out: 0 (another watches), 1 (the list is empty) or 2 (it rang).
-- include: base
local list, watcher = ARGV[1], call('GET', K.watcher .. ARGV[1])
if watcher and watcher ~= ARGV[2] and call('ZSCORE', K.leases, watcher) then return 0 end
call('SET', K.watcher .. list, ARGV[2], 'PX', ARGV[3])
if call('EXISTS', K.queue .. list) == 0 then return 1 end
call('DEL', K.empty_bell .. list)
ring(K.task_bell .. list)
return 2
