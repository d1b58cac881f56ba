local name = Key.once .. 'action:' .. args.id
call('SET', name, args.digest, 'NX', 'EX', args.kept_seconds)
local outcome, turn = call('GET', name .. ':outcome'), call('GET', name .. ':turn')

local standing = call('GET', name) ~= args.digest and Standing.ANOTHER or outcome and Standing.ENDED
  or turn and turn ~= args.this_try and Standing.TAKEN or Standing.OURS
if standing == Standing.OURS then
  call('SET', name .. ':turn', args.this_try, 'EX', args.turn_seconds)
  local ours = args.plan and args.plan .. ' ' .. whole(now)
  if ours then call('SET', name .. ':plan', ours, 'NX', 'EX', args.kept_seconds) end
end
local plan, began = string.match(call('GET', name .. ':plan') or '', '^(%S+) (%S+)')
return Turn({standing = standing, plan = plan, age = whole(now - (began or now)), outcome = outcome})
