if call('GET', Key.format) ~= args.mark then return Moved({jobs_left = 0}) end
local list, step = args.task_list, 250
local ids, compressed, tasks = call('LRANGE', Key.rq_queue .. list, args.first, args.first + step - 1), {}, 0
for _, id in ipairs(ids) do
  if redis.pcall('HEXISTS', Job.key(id), 'clockout') == 1 then
    tasks = tasks + 1
    if args.is_first_try and string.sub(Job.get(id, 'data') or '[', 1, 1) ~= '[' then
      compressed[#compressed + 1] = id
    end
  end
end
if compressed[1] then return Moved({has_more = 1, compressed = compressed}) end
local jobs_left = #ids - adopt_from_rq_queue(list, args.first, step)
return Moved({has_more = #ids == step and 1, jobs_left = jobs_left, tasks = tasks})
