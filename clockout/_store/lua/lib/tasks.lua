-- The life of a task. It is an RQ job's hash, to which we add `clockout` (the format) and fields named `co_*`.
-- include: rq, history
local TASK_EVENTS = {completed = 'ActivityTaskCompleted', failed = 'ActivityTaskFailed',
  timed_out = 'ActivityTaskTimedOut', cancelled = 'ActivityTaskCanceled'}

local function load_task(id)
  local f = call('HMGET', K.job .. id, 'status', 'origin', 'clockout', 'co_claim', 'co_cancel', 'co_run', 'co_key',
    'co_seq', 'co_start_within', 'co_close_within', 'co_execution', 'result_ttl', 'failure_ttl')
  return {id = id, status = f[1], list = f[2], ours = f[3], claim = f[4] ~= '' and f[4],
    -- RQ's own `job.cancel()` only sets the status.
    cancel = f[5] or (f[3] and f[1] == 'canceled' and 'cancelled'), run = f[6], key = f[7], seq = f[8],
    start_within = f[9], close_within = f[10], execution = f[11], result_ttl = f[12], failure_ttl = f[13]}
end

local function push(id, list, front, start_within)
  call(front and 'LPUSH' or 'RPUSH', K.queue .. list, id)
  ring(K.task_bell .. list)
  if start_within then set_timer('start ' .. id, start_within) end
end

local function requeue(task, front)
  call('HSET', K.job .. task.id, 'status', 'queued', 'co_claim', '', 'enqueued_at', rq_now())
  push(task.id, task.list, front, task.start_within)
end

-- Our timer fires it. RQ's registry only shows it.
local function delay(id, list, wait)
  call('HSET', K.job .. id, 'status', 'scheduled', 'co_claim', '')
  call('ZADD', K.scheduled .. list, math.ceil((now + wait) / 1000), id)
  set_timer('due ' .. id, wait)
end

-- The ten arguments that `tasks.TaskSpec` writes, starting at `words[at]`.
local function task_spec(words, at)
  local list = words[at]
  if not string.find(list, C.own_list, 1, true) then call('SADD', K.queues, K.queue .. list) end
  return {list = list, name = words[at + 1], options = words[at + 2], timeout = words[at + 3],
    result_ttl = words[at + 4], failure_ttl = words[at + 5], delay = tonumber(words[at + 6]),
    front = words[at + 7] == '1', start_within = words[at + 8] ~= '0' and words[at + 8],
    close_within = words[at + 9] ~= '0' and words[at + 9]}
end

-- Returns false if the id is taken. Further arguments are fields for the job's hash.
local function create_task(spec, id, data, ...)
  local job = K.job .. id
  if call('EXISTS', job, K.run .. id) > 0 then
    if call('EXISTS', job) == 1 or call('HGET', K.run .. id, 'status') == 'running' then return false end
    forget_run(id)
  end
  call('HSET', job, 'clockout', C.format, 'status', 'queued', 'origin', spec.list, 'description', spec.name,
    'data', data, 'co_options', spec.options, 'created_at', rq_now(), 'enqueued_at', rq_now(),
    'timeout', spec.timeout, 'result_ttl', spec.result_ttl, 'failure_ttl', spec.failure_ttl, ...)
  if spec.start_within then call('HSET', job, 'co_start_within', spec.start_within) end
  if spec.close_within then
    call('HSET', job, 'co_close_within', spec.close_within)
    set_timer('close ' .. id, spec.close_within + spec.delay)
  end
  if spec.delay > 0 then
    if spec.front then call('HSET', job, 'enqueue_at_front', 1) end
    delay(id, spec.list, spec.delay)
  else
    push(id, spec.list, spec.front, spec.start_within)
  end
  return true
end

-- Take a task that is not running off its list. An id deep in a long list stays, for a claim to drop.
local function unlist(task)
  if task.status == 'scheduled' then
    call('ZREM', K.scheduled .. task.list, task.id)
    clear_timer('due ' .. task.id)
    return
  end
  for _, from in ipairs({1, -1}) do
    if call('LPOS', K.queue .. task.list, task.id, 'RANK', from, 'MAXLEN', 200) then
      call('LREM', K.queue .. task.list, from, task.id)
      return
    end
  end
end

-- End a task for good. `payload` is its result (base64, or JSON for a run's activity) or its error.
-- `text` is the failure as RQ shows it. Further arguments are fields for the result stream.
local function conclude(task, outcome, payload, text, ...)
  local id, job = task.id, K.job .. task.id
  if task.start_within then clear_timer('start ' .. id) end
  if task.close_within then clear_timer('close ' .. id) end
  if task.run then
    local attributes = '"seq":' .. task.seq .. (outcome == 'completed' and ',"result":' or ',"error":') .. payload
    -- A run that asked for the cancellation itself is no longer waiting.
    if notify(task.run, task.key, TASK_EVENTS[outcome], attributes, task.cancel ~= 'unwanted') then
      call('HDEL', K.open .. task.run, task.seq)
    end
    call('DEL', job)
  elseif outcome == 'completed' then
    local ttl = tonumber(task.result_ttl or text)
    if ttl == 0 then
      call('DEL', job, K.results .. id)
      return
    end
    call('HSET', job, 'status', 'finished', 'ended_at', rq_now(), 'co_claim', '')
    if payload == '' then
      add_result(id, ttl, 'type', '1', ...)
    else
      add_result(id, ttl, 'type', '1', 'return_value', payload, ...)
    end
    retain(K.finished .. task.list, id, ttl)
  else
    local cancelled = outcome == 'cancelled'
    local ttl = tonumber(cancelled and task.result_ttl or task.failure_ttl or RQ_FAILURE_TTL)
    local registry = (cancelled and K.canceled or K.failed) .. task.list
    call('HSET', job, 'status', cancelled and 'canceled' or 'failed', 'ended_at', rq_now(), 'co_claim', '',
      'co_outcome', outcome, 'co_error', payload)
    add_result(id, ttl, 'type', cancelled and 3 or 2, 'exc_string', text or '', ...)
    retain(registry, id, ttl)
    -- RQ leaves its own entries in the canceled registry for ever, so `prune` must keep away from it.
    if cancelled then set_timer('uncancel ' .. id .. ' ' .. task.list, math.max(ttl, 0) * 1000) end
  end
end

local function conclude_cancelled(task)
  conclude(task, 'cancelled', error_json('Cancelled', 'the task was cancelled'))
end

local function incarnation_of(token)
  return string.match(token, '^[^.]*')
end

local function is_unfinished(task)
  return task.claim or task.status == 'queued' or task.status == 'scheduled'
end

-- A running task is only told; it ends when its worker settles it.
local function cancel_task(task, reason)
  if task.claim then
    call('HSET', K.job .. task.id, 'co_cancel', reason)
    ring(K.worker_bell .. incarnation_of(task.claim))
  elseif is_unfinished(task) then
    task.cancel = reason
    unlist(task)
    conclude_cancelled(task)
  end
end

-- Make a job that failed as good as new.
local function revive(id)
  call('HDEL', K.job .. id, 'co_outcome', 'co_error', 'co_failures', 'co_deaths', 'co_losses', 'co_verdict',
    'co_cancel', 'co_deferrals', 'co_note', 'co_alone')
  call('PERSIST', K.job .. id)
end
