local name = Key.once .. 'action:' .. args.id
call('SET', name, args.digest .. ' ' .. args.this_try .. ' ' .. whole(now), 'NX', 'EX', args.kept_seconds)
local digest, first_try, began = string.match(call('GET', name), '^(%S+) (%S+) (%S+)$')
local outcome, turn = call('GET', name .. ':outcome'), call('GET', name .. ':turn')

local standing = digest ~= args.digest and Standing.ANOTHER or outcome and Standing.ENDED
  or turn and turn ~= args.this_try and Standing.TAKEN or Standing.OURS
if standing == Standing.OURS then call('SET', name .. ':turn', args.this_try, 'EX', args.turn_seconds) end
return Turn({standing = standing, first_try = first_try, age = whole(now - began), outcome = outcome})
