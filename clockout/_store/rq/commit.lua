if earlier_reply(args.nonce) then return true end
if Task.get(args.id, 'claim') ~= args.token or call('EXISTS', Task.key(args.id) .. ':dependents') == 1 then
  return false
end
for _, command in ipairs(args.commands) do call(unpack(command)) end
remember_reply(args.nonce, 'ok')
return true
