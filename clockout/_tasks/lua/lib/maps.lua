-- `workflow.map`: one command of a run, which stands for any number of tasks.
--
-- Its items wait in a list. Only those in its window are tasks, and the call that ends one makes a task of the next, so
-- no decider has a part in that. Their outcomes are gathered in a large value. The run's history gains that value when
-- the map ends, as `MapItemsEnded`, and then the event that says how it ended.
--
-- A map's name is `<run key>-<seq>`. An item's task has the id `<name>-<index>` and the seq 0, which no command has.
ITEM_SEQ = '0'
MAP_EVENTS = {completed = 'MapCompleted', failed = 'MapFailed', timed_out = 'MapTimedOut', cancelled = 'MapCanceled'}

-- Each map is loaded once in a call.
loaded_maps = {}

function load_map(name)
  if loaded_maps[name] then return loaded_maps[name] end
  local map = Map.read(name, 'run_id', 'run_key', 'seq', 'stage', 'spec', 'concurrency', 'keeps_failures', 'waits',
    'items', 'completed', 'failed', 'under_way', 'lacks_room', 'stopped_as', 'stopped_by')
  if not map.run_id then return false end
  map.name = name
  loaded_maps[name] = map
  map.concurrency, map.items, map.under_way = map.concurrency + 0, map.items + 0, map.under_way + 0
  map.completed, map.failed = map.completed + 0, map.failed + 0
  return map
end

-- The map that a task is an item of, unless that has ended; and the item's index.
function map_of(task)
  local name, index = string.match(task.id, '^(.*)%-(%d+)$')
  return load_map(name), index
end

function store_counts(map)
  Map.set(map.name, {completed = whole(map.completed), failed = whole(map.failed), under_way = whole(map.under_way)})
end

-- Not every script that ends a task does chores.
function add_map_chore(kind, detail)
  add_chore(kind .. ' ' .. detail)
  ring(Key.timer_bell)
end

function drop_items(stage)
  call('UNLINK', Key.map_items .. stage)
  let_go(Key.map_items .. stage)
end

-- With `wake`, a decision follows.
function end_map(map, wake)
  local seq, outcomes = '"seq":' .. map.seq, finish_gathering(map.stage)
  if outcomes then
    local attributes = seq .. ',"result":' .. outcomes
    if not notify(map.run_id, map.run_key, 'MapItemsEnded', attributes, false) then
      record_late_result(map, attributes, 'MapItemsEnded')
    end
    remove_if_unheld(map.stage)
  end
  local status = map.completed + map.failed == map.items and 'completed' or map.stopped_as
  local attributes = status == 'completed' and seq or seq .. ',' .. map.stopped_by
  if map.failed > 0 then attributes = attributes .. ',"failed":' .. whole(map.failed) end
  if notify(map.run_id, map.run_key, MAP_EVENTS[status], attributes, wake) then
    call('HDEL', Key.open .. map.run_id, map.seq)
  end
  if map.lacks_room then clear_timer('room', map.name) end
  call('DEL', Map.key(map.name))
  call('ZREM', Key.maps .. map.run_id, map.name)
  loaded_maps[map.name] = nil
end

-- No further item starts. The map ends once those that are running have ended if it `waits`, and otherwise at once.
-- `why` is for its last event.
function stop_map(map, status, why, waits, wake)
  if not map.stopped_as then
    map.stopped_as, map.stopped_by = status, why
    Map.set(map.name, {stopped_as = status, stopped_by = why})
    drop_items(map.stage)
  end
  if waits then add_map_chore('await_items', map.name .. ' 0') else add_map_chore('stop_items', map.name) end
  if waits and map.under_way > 0 then store_counts(map) else end_map(map, wake) end
end

-- `is_heard` is whether the run's code waits for the items that are running.
function cancel_map(name, is_heard)
  local map = load_map(name)
  if not map then return end
  stop_map(map, 'cancelled', '"error":' .. error_json('Cancelled', 'the map was cancelled'), is_heard, is_heard)
end

-- A chore.
function stop_some_items(name)
  while work_left > 0 do
    local id = call('SPOP', Key.map_tasks .. name)
    if not id then return true end
    work_left = work_left - 1
    local task = load_task(id)
    if task then cancel_task(task, StopReason.UNWANTED) end
  end
end

-- The same for a map that waits. Those that go on running stay in its set, since the end of the run must find them.
function await_some_items(name, cursor)
  local found = call('SSCAN', Key.map_tasks .. name, cursor, 'COUNT', '20')
  for _, id in ipairs(found[2]) do
    work_left = work_left - 1
    local task = load_task(id)
    if task then cancel_task(task, StopReason.AWAITED) end
  end
  if found[1] ~= '0' then add_chore('await_items ' .. name .. ' ' .. found[1]) end
  return true
end

LOOK_FOR_ROOM_EVERY = 1000

-- As Redis judges it when it refuses a write. A user without INFO cannot tell.
function is_redis_full()
  work_left = work_left - 1
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return false end
  local function bytes(field) return tonumber(string.match(info, '\n' .. field .. ':(%d+)') or 0) end
  local limit = bytes('maxmemory')
  return limit > 0 and bytes('used_memory') - bytes('mem_not_counted_for_evict') > limit
end

-- A full Redis runs the scripts that end tasks, so a map must hold itself back. It looks only when its outcomes have
-- grown by much: that is cheap, and lets a small map end, as the rest of a backlog does.
function keep_outcome(map, entry)
  local has_grown = gather_outcome(map.stage, entry)
  if has_grown and not (map.lacks_room or map.stopped_as) and is_redis_full() then
    map.lacks_room = '1'
    Map.set(map.name, {lacks_room = '1'})
    set_timer('room', map.name, LOOK_FOR_ROOM_EVERY)
  end
end

-- `output` is the result or the error, as JSON. Returns whether the map takes further items.
function take_outcome(map, index, status, output)
  if status == 'completed' then
    map.completed = map.completed + 1
    keep_outcome(map, '{"item":' .. index .. ',"result":' .. output .. '}')
  elseif map.keeps_failures == '1' and not map.stopped_as then
    map.failed = map.failed + 1
    keep_outcome(map, '{"item":' .. index .. ',"status":"' .. status .. '","error":' .. output .. '}')
  elseif not map.stopped_as then
    stop_map(map, status, '"item":' .. index .. ',"error":' .. output, map.waits == '1', true)
    return false
  end
  if map.under_way == 0 and (map.stopped_as or map.completed + map.failed == map.items) then
    end_map(map, true)
    return false
  end
  if map.stopped_as then store_counts(map) end
  return not map.stopped_as
end

-- Takes a `NewTask`, and its run's columns. Any task that it shares is named after `name`. False if its id is taken.
function submit_task_of_run(new, own, name)
  if new.placement and new.placement.unique then return create_follower(new, own, name .. '-shared') end
  return submit_task(new.spec, new.id, new.data, new.placement, own)
end

-- Takes an entry of its list. Returns whether the map takes further items.
function begin_item(map, entry)
  local index, placement, input = string.match(entry, '^(%d+)\t([^\t]*)\t(.*)$')
  map.task_spec = map.task_spec or cjson.decode(map.spec)
  local id = map.name .. '-' .. index
  local new = {id = id, data = input, spec = map.task_spec, placement = placement ~= '' and cjson.decode(placement)}
  local task = submit_task_of_run(new, {run_id = map.run_id, run_key = map.run_key, seq = ITEM_SEQ}, id)
  let_go_of(Key.map_items .. map.stage, input)
  if not task then return take_outcome(map, index, 'failed', error_json('IdInUse', 'the id ' .. id .. ' is in use')) end
  call('SADD', Key.map_tasks .. map.name, id)
  map.under_way = map.under_way + 1
  return true
end

function fill_later(map)
  if call('HSETNX', Map.key(map.name), Map.is_filling, '1') == 1 then add_map_chore('fill_window', map.name) end
  store_counts(map)
end

function fill_window(map)
  while map.under_way < map.concurrency and map.completed + map.failed + map.under_way < map.items do
    if map.lacks_room then break end
    if work_left <= 0 then return fill_later(map) end
    local entry = call('LPOP', Key.map_items .. map.stage)
    if not entry then
      local lost = error_json('ValueLost', 'the items that were waiting are missing from Redis')
      return stop_map(map, 'failed', '"error":' .. lost, map.waits == '1', true)
    end
    work_left = work_left - 0.5 - #entry / 8192
    if not begin_item(map, entry) then return end
  end
  store_counts(map)
end

-- A chore.
function fill_window_of(name)
  local map = load_map(name)
  Map.clear(name, 'is_filling')
  if map and not map.stopped_as then fill_window(map) end
  return true
end

-- A timer.
function look_for_room(name)
  local map = load_map(name)
  if not map then return end
  if is_redis_full() then return set_timer('room', name, LOOK_FOR_ROOM_EVERY) end
  map.lacks_room = false
  Map.clear(name, 'lacks_room')
  fill_later(map)
end

-- Takes a `NewMap`.
function start_map(id, key, seq, new)
  local name = key .. '-' .. seq
  call('PERSIST', Key.map_items .. new.stage)
  call('ZADD', Key.maps .. id, seq, name)
  call('HSET', Key.open .. id, seq, 'map ' .. name)
  Map.set(name, {run_id = id, run_key = key, seq = seq, stage = new.stage, activity = new.spec.name,
    spec = cjson.encode(new.spec), concurrency = new.concurrency, keeps_failures = new.keeps_failures and '1' or '',
    waits = new.waits and '1' or '', items = whole(new.completed + new.failed + new.staged),
    completed = whole(new.completed), failed = whole(new.failed), under_way = '0'})
  begin_gathering(new.stage)
  if new.staged == 0 then end_map(load_map(name), true) else fill_window(load_map(name)) end
end

function report_to_map(task, status, output)
  local map, index = map_of(task)
  local was_running = task.claim
  erase_task(task)
  if not map then return end
  call('SREM', Key.map_tasks .. map.name, task.id)
  map.under_way = map.under_way - 1
  if not take_outcome(map, index, status, output) then return end
  -- One that was waiting may end in the middle of a claim or a purge, whose list must not grow meanwhile.
  if was_running then fill_window(map) else fill_later(map) end
end

-- For a reset, which has given the run this key.
function adopt_task(task, key)
  update_task(task, {run_key = key})
  if task.is_held then push_task(task, true) end
end

-- The same for a map. Its tasks learn it in steps, and their claims go by the map's.
function adopt_map(name, key)
  Map.set(name, {run_key = key})
  add_map_chore('adopt_items', name .. ' 0')
end

-- A chore.
function adopt_some_items(name, cursor)
  local map = load_map(name)
  if not map then return true end
  local found = call('SSCAN', Key.map_tasks .. name, cursor, 'COUNT', '100')
  for _, id in ipairs(found[2]) do
    work_left = work_left - 0.5
    local task = load_task(id)
    if task and task.run_key ~= map.run_key then adopt_task(task, map.run_key) end
  end
  if found[1] ~= '0' then add_chore('adopt_items ' .. name .. ' ' .. found[1]) end
  return true
end
