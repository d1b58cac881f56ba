-- `stats:<step>:<its first second>` has a field for each list and activity, and one for the size of the fleet.
local MOST_PAIRS, MOST_LISTS = 50, 500
if earlier_reply(args.nonce) then return wall_now end

local function add(key, field, numbers)
  local before = call('HGET', key, field)
  if not before and field ~= Const.fleet_stats and call('HLEN', key) > MOST_PAIRS then
    field = Const.other_stats
    before = call('HGET', key, field)
  end
  local sums, next_one = {}, string.gmatch(before or '', '%d+')
  for i, number in ipairs(numbers) do sums[i] = whole(number + (next_one() or 0)) end
  call('HSET', key, field, table.concat(sums, ' '))
end

-- One worker in each step looks. The first number counts the looks, by which the others are divided.
local function look_at_the_fleet()
  local step = wall_seconds - wall_seconds % 10
  if not call('SET', Key.once .. 'stats:' .. step, '', 'NX', 'EX', 20) then return false end
  local waiting = 0
  for _, list in ipairs(call('SRANDMEMBER', Key.lists, MOST_LISTS)) do
    waiting = waiting + math.max(call('LLEN', Key.task_list .. list) - call('SCARD', Key.stale .. list), 0)
      + call('LLEN', Key.rq_queue .. list) + (Flow.get(list, 'waiting') or 0) + call('ZCARD', Key.behind .. list)
  end
  return {1, call('HLEN', Key.names), waiting}
end

local size = look_at_the_fleet()
if not (size or args.pairs[1]) then return wall_now end
for _, tier in ipairs(args.tiers) do
  local key = Key.stats .. tier.step .. ':' .. whole(wall_seconds - wall_seconds % tier.step)
  if size then add(key, Const.fleet_stats, size) end
  for _, pair in ipairs(args.pairs) do add(key, pair.field, pair.numbers) end
  call('EXPIRE', key, tier.kept)
end
if args.pairs[1] then remember_reply(args.nonce, '') end
return wall_now
