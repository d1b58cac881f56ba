local id = args.id
local refusal = earlier_reply(args.nonce) or why_not_steerable(id)
if refusal then return refusal end
local run = Run.read(id, 'run_key', 'closing_until', 'signal_bytes')
if tonumber(run.closing_until or 0) > now then return false end
if call('LLEN', Key.history .. id) >= Const.max_history or tonumber(run.signal_bytes or 0) >= args.most_bytes then
  return Steered.HISTORY_FULL
end
Run.add(id, 'signal_bytes', #args.attributes)
notify(id, run.run_key, 'WorkflowExecutionSignaled', args.attributes, true)
return remember_reply(args.nonce, Steered.OK)
