#!lua flags=allow-oom
-- Take a worker out of the fleet at its own wish. In: incarnation.
-- include: workers
local lists = call('HGET', K.worker .. ARGV[1], 'lists')
remove_worker(ARGV[1], false)
-- It may have taken a token in its last instant.
for _, list in ipairs(split(lists or '')) do
  if call('EXISTS', K.queue .. list) == 1 then ring(K.task_bell .. list) end
end
