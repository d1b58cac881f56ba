leave_proof(args.proof)
local chosen = {}
for _, incarnation in ipairs(args.incarnations) do
  local worker = Worker.read(incarnation, 'roll', 'roll_run')
  if call('ZSCORE', Key.leases, incarnation) then
    if worker.roll and worker.roll ~= args.roll
      and (is_rolling(worker.roll, worker.roll_run) or is_under_way(turn_state(worker.roll, incarnation))) then
      Request.set(args.roll, {waits_for = worker.roll_run})
      call('EXPIRE', Request.key(args.roll), 2 * WEEK)
      return worker.roll_run
    end
    chosen[#chosen + 1] = incarnation
  end
end
for _, incarnation in ipairs(chosen) do Worker.set(incarnation, {roll = args.roll, roll_run = args.run_id}) end
Request.clear(args.roll, 'waits_for')
return false
