#!lua
-- Settle the tasks that a process has finished, and claim one for each of its free slots.
-- In: incarnation, seat, call number, how many to claim, role, task lists, the bell that woke the caller,
--     then for each task to settle: id, token, list, outcome, payload, text, heartbeat details, seconds it ran.
--     The role is 'alone' (one slot), 'shared' (several), 'solo' (suspects only) or 'orders' (the supervisor).
-- Out: 1 if the worker may claim, 0 if not, 2 for a repeat; the claimed tasks; pairs of an id and what was amiss.
-- include: claims
local incarnation, seat, number, want, role = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5]
local token = incarnation .. '.' .. seat .. '.' .. number
local name, last, lease_end, order, draining, quiet, watches = unpack(call('HMGET', K.worker .. incarnation,
  'name', 'call:' .. seat, 'until', 'order', 'draining', 'quiet', 'rq_jobs'))
local claimed, amiss = {}, {}

local function report(id, what)
  amiss[#amiss + 1] = id
  amiss[#amiss + 1] = what
end

-- The first twelve are what `claims.Claim` reads.
local function read(id)
  return redis.pcall('HMGET', K.job .. id, 'clockout', 'data', 'co_options', 'co_failures', 'co_details', 'co_run',
    'co_verdict', 'co_deferrals', 'enqueued_at', 'co_cancel', 'co_seq', 'co_key',
    'status', 'co_alone', 'co_start_within', 'co_outcome')
end

local function deliver(id, list, f)
  claimed[#claimed + 1] = {id, list, f[1], f[1] and f[2] or call('HGETALL', K.job .. id), unpack(f, 3, 10)}
end

-- A repeat of the last call gets the same tasks, and an even older call, which the network delayed, gets none.
-- Settling twice is harmless, since the first time ends the claim.
local repeated = want > 0 and last and tonumber(number) <= tonumber(last)
if repeated then
  for _, claim in ipairs(claims_of(incarnation, seat)) do
    if claim.token == token then
      if call('HGET', K.job .. claim.id, 'co_claim') == token then
        deliver(claim.id, claim.list, read(claim.id))
      else
        drop_claim(claim.id, token, claim.list, true)
      end
    end
  end
  want = 0
end

local succeeded, failed, worked = 0, 0, 0

local function settle(id, held, list, outcome, payload, text, details, took)
  local task, job = load_task(id), K.job .. id
  if task.claim ~= held then
    drop_claim(id, held, list, true)
    return repeated or report(id, task.status and 'stale' or 'deleted')
  end
  if not task.ours and outcome == 'completed' and call('EXISTS', job .. ':dependents') == 1 then
    return report(id, 'dependents')
  end
  drop_claim(id, held, list, task.execution == held and (name or true))
  task.list = list
  if details ~= '' then call('HSET', job, 'co_details', details) end
  worked = worked + took
  if outcome == 'completed' and task.ours and task.status ~= 'canceled' then
    succeeded = succeeded + 1
    conclude(task, outcome, payload, text, 'worker_name', name)
  elseif outcome == 'completed' and not task.ours then
    succeeded = succeeded + 1
    call('HDEL', job, 'co_deaths', 'co_cancel')
    conclude(task, outcome, payload, text, 'worker_name', name, 'execution_id', held,
      'execution_started_at', rq_seconds(now - math.floor(took * 1000)), 'execution_ended_at', rq_seconds(now))
  elseif task.cancel or outcome == 'handed_back' then
    hand_back(task)
  elseif outcome == 'deferred' then
    call('HSET', job, 'co_note', payload)
    local first = call('HINCRBY', job, 'co_deferrals', 1) == 1
    if task.run and first then
      notify(task.run, task.key, 'MarkerRecorded', '"name":"deferred","seq":' .. task.seq, false)
    end
    delay(id, list, text)
  elseif outcome == 'retried' then
    failed = failed + 1
    call('HINCRBY', job, 'co_failures', 1)
    call('HSET', job, 'co_error', payload)
    call('HDEL', job, 'co_verdict', 'enqueue_at_front')
    if text == '0' then requeue(task) else delay(id, list, text) end
  else
    failed = failed + 1
    conclude(task, outcome, payload, text, 'worker_name', name)
  end
end

local function claim(id, list)
  local f, job = read(id), K.job .. id
  if f.err or not f[2] then return report(id, 'missing') end
  -- RQ runs whatever is on a list, and a job may well enqueue its own id again.
  if f[13] ~= 'queued' and (f[1] or f[13] == 'canceled') then return end
  if f[16] then
    revive(id)
    f = read(id)
  end
  if f[14] and role == 'shared' and not f[7] then
    call('RPUSH', K.isolated .. list, id)
    return ring(K.worker_bell .. incarnation)
  end
  call('HSET', job, 'status', 'started', 'co_claim', token, 'worker_name', name, 'started_at', rq_now(),
    'last_heartbeat', rq_now(), 'co_execution', f[1] and '' or token)
  call('HSET', K.claims .. incarnation, id .. ':' .. token, list)
  -- RQ's tools fail a job whose score here has passed. Recovery is ours.
  call('ZADD', K.started .. list, '+inf', id .. ':' .. token)
  if f[15] then clear_timer('start ' .. id) end
  if not f[1] then
    call('PERSIST', job)
    add_execution(id, token, name, true)
  elseif f[6] and not f[8] then
    notify(f[6], f[12], 'ActivityTaskStarted',
      '"seq":' .. f[11] .. ',"attempt":' .. ((f[4] or 0) + 1) .. ',"worker":' .. cjson.encode(name), false)
  end
  deliver(id, list, f)
end

for i = 8, #ARGV, 8 do settle(unpack(ARGV, i, i + 7)) end

local open = name and tonumber(lease_end) > now
  and (role == 'orders' or not (order or draining or quiet or call('EXISTS', K.suspended) == 1))
local budget = want + 200  -- Bounds the work on a list that is full of dead ids.
if open and want > 0 then
  for _, list in ipairs(split(ARGV[6])) do
    while #claimed < want and budget > 0 do
      local ids = call('LPOP', (role == 'solo' and K.isolated or K.queue) .. list, whole(want - #claimed))
      if not ids or #ids == 0 then
        if watches then ring(K.empty_bell .. list) end
        break
      end
      budget = budget - #ids
      for _, id in ipairs(ids) do claim(id, list) end
    end
    if budget <= 0 then ring(K.task_bell .. list) end
  end
  if role == 'orders' and order and #claimed > 0
    and call('HGET', K.request .. order, incarnation .. ':state') == 'ordered' then
    call('HSET', K.request .. order, incarnation .. ':state', 'accepted')
  end
end

if ARGV[7] ~= '' then
  local list = string.sub(ARGV[7], #K.task_bell + 1)
  if call('EXISTS', K.queue .. list) == 1 then ring(ARGV[7]) elseif watches then ring(K.empty_bell .. list) end
end

if name then
  local rq_worker = K.rq_worker .. name
  if want > 0 then call('HSET', K.worker .. incarnation, 'call:' .. seat, number) end
  if role ~= 'orders' and tonumber(lease_end) > now then
    if succeeded > 0 then call('HINCRBY', rq_worker, 'successful_job_count', whole(succeeded)) end
    if failed > 0 then call('HINCRBY', rq_worker, 'failed_job_count', failed) end
    if worked > 0 then call('HINCRBYFLOAT', rq_worker, 'total_working_time', whole(worked * 1e6) .. 'e-6') end
    if #claimed == 0 or #claimed ~= (#ARGV - 7) / 8 then
      call('HSET', rq_worker, 'state', call('EXISTS', K.claims .. incarnation) == 1 and 'busy' or 'idle')
    end
  end
end
return {repeated and 2 or open and 1 or 0, claimed, amiss}
