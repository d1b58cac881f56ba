if earlier_reply(args.nonce) then return end
add_to_log(args.entry.who, args.entry.action, args.entry.what, args.entry.subject)
remember_reply(args.nonce, '')
