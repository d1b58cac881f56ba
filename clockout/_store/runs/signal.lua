local refusal = earlier_reply(args.nonce) or why_not_steerable(args.id)
if refusal then return refusal end
if call('LLEN', Key.history .. args.id) >= Const.max_history then return Steered.HISTORY_FULL end
notify(args.id, Run.get(args.id, 'run_key'), 'WorkflowExecutionSignaled', args.attributes, true)
return remember_reply(args.nonce, Steered.OK)
