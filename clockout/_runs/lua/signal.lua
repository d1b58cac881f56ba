local id = args.id
local place = find_run(id, args.key)
if earlier_reply(args.nonce) or (place and has_had_signal(Run.get(place, 'first_key'), args.signal)) then
  return Signalled({steered = Steered.OK})
end
if has_lost_any(args.written) then return Signalled({steered = Steered.VALUE_LOST}) end
local steered, handlers = offer_signal(place or id, args.key, args.signal, args.is_checked)
if steered == Steered.OK then remember_reply(args.nonce, steered) end
return Signalled({steered = steered, handlers = handlers})
