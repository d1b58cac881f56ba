#!lua flags=allow-oom
-- Take back whatever a child that has ended still held, and void any call of its that is still on the way.
-- In: incarnation, seat, call number, cause (see `take_back`), a note for its decision, then pairs of id and verdict.
-- Out: how many tasks went back to their lists.
-- include: claims
local incarnation, seat, number = ARGV[1], ARGV[2], ARGV[3]
local worker = K.worker .. incarnation
local name, last, returned = unpack(call('HMGET', worker, 'name', 'call:' .. seat, 'returned:' .. seat))
if not name then return 0 end
if last and tonumber(number) <= tonumber(last) then return tonumber(returned or 0) end
local verdicts = {}
for i = 6, #ARGV, 2 do verdicts[ARGV[i]] = ARGV[i + 1] end
returned = take_back(claims_of(incarnation, seat), ARGV[4], verdicts)
take_back_decisions(incarnation, seat, ARGV[5] ~= '' and ARGV[5])
call('HSET', worker, 'call:' .. seat, number, 'returned:' .. seat, returned)
return returned
