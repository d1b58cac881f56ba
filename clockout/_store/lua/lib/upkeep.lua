-- The chores that any worker does for the whole fleet: recovering the dead, and firing timers.
-- include: workers, runs
local function time_out(task, kind, message, text)
  if task.claim then
    -- The claim stays on the worker's books until it has stopped the attempt, but can no longer settle.
    ring(K.worker_bell .. incarnation_of(task.claim))
  else
    unlist(task)
  end
  conclude(task, 'timed_out', error_json(kind, message, call('HGET', K.job .. task.id, 'co_details')), text)
end

-- RQ's tools can delete or cancel a run's task without a word to the run, which would then wait for ever.
local function audit(id)
  local run = K.run .. id
  local key, cursor = unpack(call('HMGET', run, 'key', 'audit'))
  local page = call('HSCAN', K.open .. id, cursor or 0, 'COUNT', 50)
  local flat, waiting = page[2], false
  for i = 1, #flat, 2 do
    local task = string.sub(flat[i + 1], 1, 5) == 'task ' and load_task(string.sub(flat[i + 1], 6))
    if task and task.key ~= key then
      call('HDEL', K.open .. id, flat[i])
      notify(id, key, 'ActivityTaskFailed',
        '"seq":' .. flat[i] .. ',"error":' .. error_json('TaskDeleted', 'somebody deleted the task'), true)
    elseif task and task.status == 'canceled' and not task.claim then
      call('ZREM', K.canceled .. task.list, task.id)
      conclude_cancelled(task)
    elseif task then
      waiting = true
    end
  end
  if page[1] ~= '0' then
    call('HSET', run, 'audit', page[1])
    set_timer('audit ' .. id, 2000)
  elseif waiting or cursor then
    call('HDEL', run, 'audit')
    set_timer('audit ' .. id, AUDIT_EVERY)
  end
end

local function fire(kind, id, detail)
  if kind == 'audit' then
    audit(id)
  elseif kind == 'timer' then
    if call('HDEL', K.open .. id, detail) == 1 then
      notify(id, call('HGET', K.run .. id, 'key'), 'TimerFired', '"seq":' .. detail, true)
    end
  elseif kind == 'timeout' then
    if call('HGET', K.run .. id, 'status') == 'running' then
      close_run(id, 'timed_out', error_json('WorkflowTimedOut', 'the run outlasted its timeout'))
    end
  elseif kind == 'decide' then
    resume_decision(id)
  elseif kind == 'forget' then
    if call('HGET', K.run .. id, 'status') ~= 'running' then forget_run(id) end
  elseif kind == 'uncancel' then
    if call('HGET', K.job .. id, 'status') ~= 'canceled' or call('PTTL', K.job .. id) < 1000 then
      call('ZREM', K.canceled .. detail, id)
    end
  else
    local task = load_task(id)
    if kind == 'due' and task.status == 'scheduled' then
      call('ZREM', K.scheduled .. task.list, id)
      requeue(task, call('HGET', K.job .. id, 'enqueue_at_front') == '1')
    elseif kind == 'start' and task.status == 'queued' and task.start_within then
      -- After an outage, a worker gets a whole lease to accept its order, as it does to renew that lease.
      local grace = string.find(task.list, C.own_list, 1, true)
        and (call('HGET', K.fleet, 'outage') or 0) + task.start_within - now
      if grace and grace > 0 then return set_timer('start ' .. id, grace) end
      time_out(task, 'ScheduleToStartTimeout', 'no worker took the task within schedule_to_start', C.late_start)
    elseif kind == 'close' and is_unfinished(task) and task.close_within then
      time_out(task, 'ScheduleToCloseTimeout', 'the task did not finish within schedule_to_close', C.late_close)
    end
  end
end

-- Every upkeep leaves a pulse. A gap in it longer than `gap` was an outage, in which nobody could renew a lease, so
-- everybody gets a whole lease from now. Returns whether an expired lease is still waiting out that grace.
local function recover_the_dead(gap)
  local fleet = call('HMGET', K.fleet, 'pulse', 'outage')
  local outage = tonumber(fleet[2] or 0)
  if now - (fleet[1] or 0) > gap then outage = now end
  call('HSET', K.fleet, 'pulse', now, 'outage', outage)
  call('EXPIRE', K.fleet, 3600)
  local expired = call('ZRANGEBYSCORE', K.leases, 0, now, 'LIMIT', 0, 50)
  for _, incarnation in ipairs(expired) do
    if now > outage + (call('HGET', K.worker .. incarnation, 'lease') or 0) then remove_worker(incarnation, true) end
  end
  return #expired > 0 and call('ZCOUNT', K.leases, 0, now) > 0
end

-- Returns the milliseconds after which the caller should come back for the next timer, or -1.
-- Only one caller is told of each, so that a timer does not wake the whole fleet.
local function fire_timers()
  local due = call('ZRANGEBYSCORE', K.timers, 0, now, 'LIMIT', 0, 200)
  for _, name in ipairs(due) do
    if call('ZREM', K.timers, name) == 1 then fire(string.match(name, '^(%S+) (%S+) ?(.*)$')) end
  end
  local first = call('ZRANGE', K.timers, 0, 0, 'WITHSCORES')[2]
  if not first or first - now > 1500 then return -1 end
  if #due == 0 and call('HGET', K.fleet, 'alarm') == first then return -1 end
  call('HSET', K.fleet, 'alarm', first)
  return math.max(first - now, 0)
end
