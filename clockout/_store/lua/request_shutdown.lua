#!lua flags=allow-oom
-- Start a shutdown run, even on a full Redis, unless an earlier request under this id chose its workers.
-- In: a run spec (7). Out: 'started', 'run' (there is one to join) or 'task', and the key of the run under that id.
-- include: runs
local key = call('HGET', K.run .. ARGV[1], 'key')
if key and key ~= ARGV[2] and call('EXISTS', K.request .. key) == 1 then return {'run', key} end
local outcome = start_run(ARGV, 1)
return {outcome, call('HGET', K.run .. ARGV[1], 'key')}
