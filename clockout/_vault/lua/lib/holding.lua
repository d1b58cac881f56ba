-- A large value lives for as long as some key refers to it. Such a key is its *holder*: a task's record, a history, a
-- backlog of signals, an ask or an answer. `values-of:<holder>` has what each holds, and each value counts its holders.
--
-- A script that deletes a holder lets go of its values. Most holders expire instead, so each has a timer, which lets go
-- once it has gone. A new value has a timer too, in case its writer dies before anything refers to it.
LOOK_AT_HOLDER_EVERY = 3600000
-- Whoever read a holder just before it expired may still be fetching its values.
KEPT_FOR_READERS = 5000

function remove_value(id)
  local value = Value.read(id, 'pieces', 'blob_store')
  call('UNLINK', Value.key(id))
  disown(Value.key(id), 0)  -- One that was gathered may hold others.
  if (value.blob_store or '') == '' then return end
  call('SADD', Key.unwanted_blobs .. value.blob_store, id .. ' ' .. value.pieces)
  if call('HINCRBY', Key.blob_counts, value.blob_store, -1) <= 0 then
    call('HDEL', Key.blob_counts, value.blob_store)
  end
  ring(Key.timer_bell)
end

function drop_holder_of(id)
  if Value.get(id, 'holders') and Value.add(id, 'holders', -1) <= 0 then remove_value(id) end
end

-- Call it when a holder has been given an expiry.
function watch_holder(holder)
  if call('EXISTS', Key.values_of .. holder) == 0 then return end
  local left = call('PTTL', holder)
  set_timer('holder', holder, left == -1 and LOOK_AT_HOLDER_EVERY or math.max(left, 0) + KEPT_FOR_READERS)
end

-- Redis may have lost a value between its writing and the call that refers to it.
function is_whole_value(id)
  local value = Value.read(id, 'pieces', 'written')
  return value.pieces and value.pieces == value.written
end

function refers_to_values(text)
  return string.find(text, Const.start_of_large, 1, true)
end

function values_in(text)
  return string.gmatch(text, '"%$large:(%w+):')
end

function has_lost_any(value_ids)
  for _, id in ipairs(value_ids) do
    if not is_whole_value(id) then return true end
  end
  return false
end

-- For JSON that has just been stored under this key.
function hold_values(holder, text)
  if not refers_to_values(text) then return end
  for id in values_in(text) do
    if Value.get(id, 'holders') and call('SADD', Key.values_of .. holder, id) == 1 then
      Value.add(id, 'holders', 1)
      clear_timer('new_value', id)
    end
  end
  watch_holder(holder)
end

-- For JSON that has been taken out of a holder.
function let_go_of(holder, text)
  if not refers_to_values(text) then return end
  for id in values_in(text) do
    if call('SREM', Key.values_of .. holder, id) == 1 then drop_holder_of(id) end
  end
  if call('EXISTS', Key.values_of .. holder) == 0 then clear_timer('holder', holder) end
end

-- Leave a holder's values to a timer, under the name of a key that does not exist.
function disown(holder, wait)
  local one = call('SRANDMEMBER', Key.values_of .. holder)
  if not one then return end
  local nobody = Key.never .. ':' .. redis.sha1hex(holder .. one .. wall_now)
  call('RENAME', Key.values_of .. holder, Key.values_of .. nobody)
  clear_timer('holder', holder)
  set_timer('holder', nobody, wait)
end

function let_go(holder)
  local ids = call('SPOP', Key.values_of .. holder, '50')
  if not ids[1] then return end
  for _, id in ipairs(ids) do drop_holder_of(id) end
  work_left = work_left - #ids
  clear_timer('holder', holder)
  disown(holder, 0)
end

function rename_holder(from, to)
  if call('EXISTS', Key.values_of .. from) == 0 then return end
  let_go(to)
  call('RENAME', Key.values_of .. from, Key.values_of .. to)
  clear_timer('holder', from)
  watch_holder(to)
end

function look_at_holder(holder)
  if call('EXISTS', holder) == 1 then watch_holder(holder) else let_go(holder) end
end

-- The first time, it only waits again, since its writer may have been waiting out an outage of Redis.
function look_at_new_value(id)
  local value = Value.read(id, 'holders', 'grace')
  if value.holders ~= '0' then return end
  if not value.grace then return remove_value(id) end
  Value.clear(id, 'grace')
  set_timer('new_value', id, value.grace)
end
