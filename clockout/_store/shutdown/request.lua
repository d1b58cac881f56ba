local spec = args.spec
local key = Run.get(spec.id, 'run_key')
if key and key ~= spec.key and call('EXISTS', Request.key(key)) == 1 then
  return Requested({start = Start.HELD_BY_RUN, key = key})
end
local start = start_run(spec)
return Requested({start = start, key = Run.get(spec.id, 'run_key')})
