if earlier_reply(args.this_try) then return end

local name = Key.once .. 'action:' .. args.id
for _, entry in ipairs(args.entries) do add_to_log(entry.who, entry.action, entry.what, entry.subject) end
if args.outcome then call('SET', name .. ':outcome', args.outcome, 'NX', 'EX', args.kept_seconds) end
if call('GET', name .. ':turn') == args.this_try then
  call('DEL', name .. ':turn')
  if args.did_nothing then call('DEL', name, name .. ':plan') end
end
remember_reply(args.this_try, '')
