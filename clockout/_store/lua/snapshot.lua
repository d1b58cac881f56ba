#!lua flags=no-writes
-- Several reads of one instant. A full Redis would refuse them inside MULTI.
-- In: for each command, how many words it has, and then those. Out: the replies.
local replies, at = {}, 1
while at <= #ARGV do
  replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, at + ARGV[at]))
  at = at + ARGV[at] + 1
end
return replies
