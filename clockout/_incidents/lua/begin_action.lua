local name = Key.once .. 'action:' .. args.id
call('SET', name, args.digest, 'NX', 'EX', args.kept_seconds)
local outcome, turn = call('GET', name .. ':outcome'), call('GET', name .. ':turn')

local state = call('GET', name) ~= args.digest and TurnState.ANOTHER or outcome and TurnState.ENDED
  or turn and turn ~= args.this_try and TurnState.TAKEN or TurnState.OURS
if state == TurnState.OURS then
  call('SET', name .. ':turn', args.this_try, 'EX', args.turn_seconds)
  local ours = args.plan and args.plan .. ' ' .. whole(now)
  if ours then call('SET', name .. ':plan', ours, 'NX', 'EX', args.kept_seconds) end
end
local plan, began = string.match(call('GET', name .. ':plan') or '', '^(%S+) (%S+)')
return Turn({state = state, plan = plan, age = whole(now - (began or now)), outcome = outcome})
