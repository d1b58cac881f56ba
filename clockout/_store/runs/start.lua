local spec = args.spec
if tonumber(spec.options.keep_history) >= Const.repeat_window then return start_run(spec) end
-- This run could close and expire before the call is repeated.
return earlier_reply(spec.key) or remember_reply(spec.key, start_run(spec))
