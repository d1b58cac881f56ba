-- Plain RQ jobs, in RQ's own keys. We replace RQ's taking and settling of a job, because RQ pops and records in
-- separate calls, and cannot reject a stale result. RQ's tools may change a job at any time, without a word.
RQ_FAILURE_TTL = 365 * 86400
STATUS_OF_JOB = {started = 'running', scheduled = 'delayed', finished = 'completed', failed = 'failed',
  canceled = 'cancelled', stopped = 'cancelled'}

function job_exists(id)
  return call('EXISTS', Job.key(id)) == 1
end

-- A job, with the names that a task has; or false. A list may name a key that is no hash.
function load_job(id)
  local job = Job.try_read(id, 'rq_status', 'list', 'name', 'worker', 'created', 'queued_at', 'started', 'ended',
    'claim', 'cancel', 'deaths', 'losses', 'group_size', 'pending_failure', 'outcome', 'error', 'details', 'result_ttl',
    'failure_ttl')
  if not job.rq_status then return false end
  job.id, job.claim, job.list = id, job.claim ~= '' and job.claim, job.list or ''
  job.status = job.rq_status == 'failed' and job.outcome or STATUS_OF_JOB[job.rq_status] or 'queued'
  job.created, job.queued_at, job.started = micros_of(job.created), micros_of(job.queued_at), micros_of(job.started)
  job.ended = LETTER_OF[job.status] and (micros_of(job.ended) or 0)
  return job
end

-- Its function, without the arguments.
function name_of_job(description)
  return string.match(description or '', '^[^(]+') or 'a job with no name'
end

JOB_FIELDS = {deaths = Job.deaths, losses = Job.losses, group_size = Job.group_size, cancel = Job.cancel,
  pending_failure = Job.pending_failure, details = Job.details}

function update_job(job, changes)
  for name, value in pairs(changes) do call('HSET', Job.key(job.id), JOB_FIELDS[name], value) end
end

-- A `StoredTask`; or false.
function stored_job(id)
  local job = load_job(id)
  local due = job and job.status == 'delayed' and call('ZSCORE', Key.rq_scheduled .. job.list, id)
  return job and StoredTask({id = id, is_rq_job = 1, status = job.status, name = job.name, task_list = job.list,
    worker = job.worker, created = job.created, queued_at = job.queued_at, started = job.started, ended = job.ended,
    note = job.status == 'queued' and job.rq_status ~= 'queued' and job.rq_status, is_asked_to_stop = job.cancel and 1,
    due = due and due * 1000000, output = job.outcome and job.error, details = job.details})
end

function push_job(id, list, verb)
  if call(verb, Key.rq_queue .. list, id) == 1 then call('SADD', Key.rq_queues, Key.rq_queue .. list) end
  ring(job_bell(list))
end

function requeue_job(id, list, verb)
  Job.set(id, {rq_status = 'queued', claim = '', queued_at = rq_now()})
  push_job(id, list, verb)
end

-- Make a job that failed as good as new.
function revive_job(id)
  Job.clear(id, 'outcome', 'error', 'deaths', 'losses', 'pending_failure', 'cancel', 'group_size')
  call('PERSIST', Job.key(id))
end

-- Claiming.

-- Of a list's jobs and tasks, the older goes first. Also returns whether the list has both.
function is_job_next(list)
  local job_id = call('LINDEX', Key.rq_queue .. list, '0')
  local task_id = job_id and call('LINDEX', Key.task_list .. list, '0')
  if not task_id then return job_id end
  local job, task = load_job(job_id), load_task(task_id)
  loaded_tasks[task_id] = nil  -- It may be claimed the short way.
  return task and (job and job.queued_at or 0) <= tonumber(task.queued_at or task.created), true
end

function deliver_job(poll, job, list)
  local flat = call('HGETALL', Job.key(job.id))
  for i = 2, #flat, 2 do poll.bytes_left = poll.bytes_left - #flat[i] end
  poll.ids[#poll.ids + 1], poll.records[#poll.ids + 1] = job.id, flat
  poll.pasts[#poll.pasts + 1] = Past({place = #poll.ids, task_list = list, details = job.details,
    pending_failure = job.pending_failure or job.cancel, queued_at = job.queued_at})
end

-- For an id on a list that is no task's. RQ runs whatever is on a list, and a job may well enqueue its own id again.
function claim_stranger(poll, id, list)
  local job = load_job(id)
  if not job or job.rq_status == 'canceled' or call('HEXISTS', Job.key(id), Job.data) == 0 then
    if call('SREM', Key.stale .. list, id) == 0 and not job then reject(poll, id, Why.MISSING) end
    return
  end
  if not poll.runs_rq_jobs then return push_job(id, list, 'LPUSH') end  -- It was among the suspects.
  if job.outcome then  -- It had failed, and RQ's tools have requeued it.
    revive_job(id)
    job = load_job(id)
  end
  if (job.group_size or poll.group_size) and not admit_suspect(poll, job, list) then return end
  local token, name, time = poll.token, poll.worker_name, rq_seconds(wall_now)
  local claim = id .. ':' .. token
  Job.set(id, {rq_status = 'started', claim = token, worker = name, started = rq_now(), last_heartbeat = rq_now()})
  call('PERSIST', Job.key(id))
  call('HSET', Key.claims .. poll.incarnation, claim, list)
  call('ZADD', Key.rq_started .. list, '+inf', claim)  -- RQ's tools fail a job whose score here has passed.
  -- These are behind `job.get_executions()` and `worker.get_current_job()`. The token is the execution's id.
  Execution.set(claim, {id = token, job_id = id, worker_name = name, created_at = time, last_heartbeat = time})
  call('ZADD', Key.rq_executions .. id, '+inf', token)
  call('SADD', RqWorker.key(name) .. ':executions', claim)
  deliver_job(poll, job, list)
end

function drop_job_records(id, token, list, worker_name)
  local claim = id .. ':' .. token
  call('ZREM', Key.rq_started .. list, claim)
  worker_name = worker_name or Execution.get(claim, 'worker_name')
  if worker_name then
    call('DEL', Execution.key(claim))
    call('ZREM', Key.rq_executions .. id, token)
    call('SREM', RqWorker.key(worker_name) .. ':executions', claim)
  end
end

-- Ending. A job that needs more than this is settled by RQ's own code, in jobs.py.

function retain_job(registry, id, ttl)
  call('ZADD', registry, ttl < 0 and '+inf' or whole(wall_seconds + ttl), id)
  if ttl >= 0 then call('EXPIRE', Job.key(id), whole(ttl)) end
end

function complete_job(id, ttl, settlement, worker_name)
  if ttl == 0 then return call('DEL', Job.key(id), Key.results .. id) end
  Job.clear(id, 'deaths', 'cancel')
  Job.set(id, {rq_status = 'finished', ended = rq_now(), claim = ''})
  local facts = {Result.worker_name, worker_name, Result.execution_id, settlement.token,
    Result.execution_started_at, rq_seconds(wall_now - math.floor(settlement.took / 1000)),
    Result.execution_ended_at, rq_seconds(wall_now)}
  if settlement.result then
    add_result(id, ttl, ResultType.SUCCESS, Result.return_value, settlement.result, unpack(facts))
  else
    add_result(id, ttl, ResultType.SUCCESS, unpack(facts))
  end
  retain_job(Key.rq_finished .. settlement.task_list, id, ttl)
end

-- `status` is failed or cancelled. `text` is the failure as RQ shows it.
function fail_job(job, status, failure, text, ttl)
  local id, is_cancelled = job.id, status == 'cancelled'
  ttl = tonumber(ttl or job.failure_ttl or RQ_FAILURE_TTL)
  Job.set(id, {rq_status = is_cancelled and 'canceled' or 'failed', ended = rq_now(), claim = '', outcome = status,
    error = failure})
  add_result(id, ttl, is_cancelled and ResultType.STOPPED or ResultType.FAILURE, Result.exc_string, text)
  retain_job((is_cancelled and Key.rq_canceled or Key.rq_failed) .. job.list, id, ttl)
  -- RQ leaves its own entries in the canceled registry for ever, so each of ours is taken out by a timer.
  if is_cancelled then set_timer('uncancel ' .. job.list, id, math.max(ttl, 0) * 1000) end
end

-- Takes a `JobSettlement`.
function settle_job(poll, settlement)
  local id, token, list = settlement.id, settlement.token, settlement.task_list
  local job = Job.read(id, 'claim', 'rq_status', 'result_ttl')
  if job.claim ~= token then
    drop_claim(id, token, list)
    if not poll.is_repeat then reject(poll, id, job.rq_status and Why.STALE or Why.DELETED) end
    return
  end
  if settlement.default_ttl and call('EXISTS', Job.key(id) .. ':dependents') == 1 then
    return reject(poll, id, Why.HAS_DEPENDENTS)
  end
  poll.settled[#poll.settled + 1] = id .. ':' .. token
  drop_job_records(id, token, list, poll.worker_name)
  if settlement.details then Job.set(id, {details = settlement.details}) end
  if settlement.default_ttl then
    poll.jobs_completed, poll.micros_on_jobs = (poll.jobs_completed or 0) + 1, (poll.micros_on_jobs
      or 0) + settlement.took
    complete_job(id, tonumber(job.result_ttl or settlement.default_ttl), settlement, poll.worker_name)
  elseif settlement.error then
    if poll.worker_name then RqWorker.add(poll.worker_name, 'failed', 1) end
    fail_job(load_job(id), 'failed', settlement.error, settlement.error_text)
  else
    requeue_job(id, list, 'LPUSH')
  end
end

function update_rq_worker(poll)
  local name = poll.worker_name
  if call('EXISTS', RqWorker.key(name)) == 0 then return end
  if poll.jobs_completed then
    RqWorker.add(name, 'succeeded', whole(poll.jobs_completed))
    call('HINCRBYFLOAT', RqWorker.key(name), RqWorker.seconds_worked, whole(poll.micros_on_jobs) .. 'e-6')
  end
  if not poll.ids[1] or #poll.ids ~= #poll.settled then
    RqWorker.set(name, {state = call('EXISTS', Key.claims .. poll.incarnation) == 1 and 'busy' or 'idle'})
  end
end

function take_job_back(job, list, changes)
  update_job(job, changes)
  requeue_job(job.id, list, 'LPUSH')
  return true
end

function drop_expired_jobs(list, most)
  local dropped = drop_expired(Key.rq_finished .. list, most)
  return dropped + drop_expired(Key.rq_failed .. list, most - dropped)
end

-- What an operator does. Each returns whether it did that.

function unlist_job(job)
  if call('ZREM', Key.rq_scheduled .. job.list, job.id) == 0
    and not remove_near_an_end(Key.rq_queue .. job.list, job.id) then
    remove_near_an_end(Key.suspects .. job.list, job.id)
  end
end

function is_job_waiting(job)
  return not job.claim and (job.rq_status == 'queued' or job.rq_status == 'scheduled')
end

function purge_job(job, message)
  if not is_job_waiting(job) then return false end
  unlist_job(job)
  -- RQ's default for a result. One with dependents stays as a failure would, since only its retry can free them.
  local has_dependents = call('EXISTS', Job.key(job.id) .. ':dependents') == 1
  fail_job(job, 'cancelled', error_json('Cancelled', message), '', job.result_ttl or not has_dependents and 500)
  return true
end

function retry_job(job)
  if job.claim or not job.ended or job.status == 'completed' then return false end
  revive_job(job.id)
  Job.clear(job.id, 'started', 'ended')
  call('ZREM', Key.rq_failed .. job.list, job.id)
  call('ZREM', Key.rq_canceled .. job.list, job.id)
  requeue_job(job.id, job.list, 'RPUSH')
  return true
end

function force_job_to_stop(job)
  if not job.claim then return false end
  update_job(job, {cancel = StopReason.STOPPED})
  give_notice(job.id, job.claim)
  return true
end

-- Only RQ's code can free a job's dependents.
function delete_job(job)
  local id = job.id
  if call('EXISTS', Job.key(id) .. ':dependents') == 1 or job.rq_status == 'deferred' then return false end
  if job.claim then force_attempt_out(id, job.claim) elseif is_job_waiting(job) then unlist_job(job) end
  for _, registry in ipairs({Key.rq_finished, Key.rq_failed, Key.rq_canceled}) do
    call('ZREM', registry .. job.list, id)
  end
  call('UNLINK', Job.key(id), Key.results .. id)
  return true
end
