-- Converting runs, schedules and timers from format 1 to format 2. tasks_of_format_1.lua converts the tasks.
-- Each function is safe to repeat.
--
-- A producer of an earlier release that is already running checks no format, and goes on storing work after the
-- migration. Heartbeats then convert its tasks and its timers, and deciders convert its runs.

-- In format 1 a new run named engine 1, and its first decision raised that number. So an undecided run is given engine
-- 2 here. A run whose code has yet to see its cancellation is halted, so that its tasks do not start.
function upgrade_run(id)
  local run = Run.read(id, 'format', 'status', 'seen')
  if run.format == Const.format then return end
  Run.set(id, {format = Const.format})
  local history, halts_at = Key.history .. id, call('HGET', Run.key(id), 'halts_at')
  call('HDEL', Run.key(id), 'halts_at')
  if run.status ~= 'running' then return end
  if run.seen == '0' then
    local first = call('LINDEX', history, '0') or ''
    local head = string.match(first, '^({"type":"%w+","time":%d+,"engine":)1,')
    if head then call('LSET', history, '0', head .. '2' .. string.sub(first, #head + 2)) end
  end
  if halts_at and tonumber(halts_at) > tonumber(run.seen)
    and kind_of_event(call('LINDEX', history, whole(halts_at - 1)) or '') == 'WorkflowExecutionCancelRequested' then
    Run.set(id, {is_halted = halts_at})
  end
end

-- An old worker that was frozen or cut off checks no format when it returns. So the keys that it reads before it
-- writes are given another type, and it fails there.
function shut_old_releases_out_of(key)
  call('SET', key, 'this fleet has been migrated to a later release of Clockout', 'EX', 90 * 86400)
end

-- Release 0.1 kept its app's names in each schedule, and not once for the deploy.
function upgrade_schedule(name)
  if call('TYPE', Key.old_schedule .. name).ok ~= 'hash' then return end
  call('RENAME', Key.old_schedule .. name, Schedule.key(name))
  shut_old_releases_out_of(Key.old_schedule .. name)
  local names, deploy = call('HGET', Schedule.key(name), 'types'), Schedule.get(name, 'deploy')
  if names and deploy then call('SET', Key.deploy .. deploy .. ':types', names, 'NX', 'EX', 30 * 86400) end
  call('HDEL', Schedule.key(name), 'types', 'format')
end

-- No worker is live during a migration, but release 0.1 left dead workers in the set of their build.
function drop_departed_workers(build)
  call('UNLINK', Key.build_workers .. build)
  call('SREM', Key.live_builds, build)
end

-- Format 1 had one sorted set of timers, named `<kind> <id> [<detail>]`, and another for blocked lanes.
-- Returns whether any is left.
function adopt_old_timers()
  local flat = call('ZRANGE', Key.old_timers, 0, 199, 'WITHSCORES')
  for i = 1, #flat, 2 do
    local kind, id, detail = string.match(flat[i], '^(%S+) (%S+) ?(.*)$')
    local time = tonumber(flat[i + 1])
    if kind == 'due' or kind == 'start' or kind == 'close' then
      adopt_old_task(id)
    elseif kind == 'decide' or kind == 'timer' then
      set_timer_at(timers_of_run(kind, id), kind == 'timer' and id .. ' ' .. detail or id, time)
    elseif kind == 'timeout' or kind == 'forget' then
      set_timer_at(kind, id, time)
    elseif kind == 'uncancel' and job_exists(id) then
      set_timer_at('uncancel ' .. detail, id, time)
    end
    call('ZREM', Key.old_timers, flat[i])
  end
  flat = call('ZPOPMIN', Key.old_lane_timers, '100')
  for i = 1, #flat, 2 do set_timer_at('pool', flat[i], tonumber(flat[i + 1]), 'LT') end
  return call('EXISTS', Key.old_timers, Key.old_lane_timers) > 0
end

-- Each heartbeat adopts what old producers have stored, for 90 days after a migration. Returns whether more is left.
function adopt_old_work()
  if call('EXISTS', Key.old_fleet) == 0 then return false end
  local adopted = 0
  for _, queue in ipairs(call('SRANDMEMBER', Key.rq_queues, 50)) do
    local list, length = string.sub(queue, #Key.rq_queue + 1), call('LLEN', queue)
    if length > 0 and adopted < 200 then
      adopted = adopted + adopt_from_rq_queue(list, 0, 50)
      -- Behind RQ's jobs.
      if length > 50 and adopted == 0 then adopted = adopt_from_rq_queue(list, length - 50, 50) end
    end
  end
  return adopted >= 50 or adopt_old_timers()
end
