#!lua flags=allow-oom
-- Publish the activities and workflows that a worker knows. In: triples of kind, name and description.
for i = 1, #ARGV, 3 do
  redis.call('HSET', K.types .. ARGV[i], ARGV[i + 1], ARGV[i + 2])
  redis.call('EXPIRE', K.types .. ARGV[i], 90 * 86400)
end
