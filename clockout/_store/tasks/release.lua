local incarnation, poller = args.incarnation, args.poller
local worker = Worker.read(incarnation, 'name', 'last_call' .. poller, 'last_returned' .. poller)
if not worker.name then return 0 end
if worker.last_call and tonumber(args.call_number) <= tonumber(worker.last_call) then return worker.last_returned end

local timed_out = {}
for _, task in ipairs(args.timed_out) do timed_out[task.id] = task.reason end
local returned = take_back(claims_of(incarnation, poller), {crashed = args.crashed, timed_out = timed_out})
take_back_decisions(incarnation, poller, args.note)
Worker.set(incarnation, {['last_call' .. poller] = args.call_number, ['last_returned' .. poller] = returned})
return returned
