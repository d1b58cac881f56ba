leave_proof(args.proof)
local roll, incarnation = args.roll, args.incarnation
local state = turn_state(roll, incarnation)
local worker = Worker.read(incarnation, 'order', 'is_draining')
local is_gone = not call('ZSCORE', Key.leases, incarnation)
if state == TurnState.WAITING and (is_gone or worker.order or worker.is_draining) then
  move_turn(roll, incarnation, TurnState.SKIPPED, is_gone and 'it has left the fleet' or 'it is stopping')
elseif state == TurnState.WAITING and args.must_end then
  move_turn(roll, incarnation, TurnState.FAILED, 'it did not answer within its lease')
elseif is_under_way(state) and (is_gone or args.must_end) then
  move_turn(roll, incarnation, TurnState.FAILED, 'it died or was cut off while ' .. state)
end
return turn_state(roll, incarnation) or TurnState.FAILED
