-- What we assume of the inside of RQ's keys: timestamps, result streams, registries and executions.
-- include: base
local RQ_FAILURE_TTL = 365 * 86400

local stamp
local function rq_now()
  if not stamp then
    -- The calendar date, counting years from March so that a leap day comes last.
    local days, second = math.floor(clock[1] / 86400) + 719468, clock[1] % 86400
    local cycle = days % 146097
    local year = math.floor(
      (cycle - math.floor(cycle / 1460) + math.floor(cycle / 36524) - math.floor(cycle / 146096)) / 365)
    local day = cycle - 365 * year - math.floor(year / 4) + math.floor(year / 100)
    local month = math.floor((5 * day + 2) / 153)
    stamp = string.format('%04d-%02d-%02dT%02d:%02d:%02d.%06dZ',
      year + 400 * math.floor(days / 146097) + (month >= 10 and 1 or 0), (month + 2) % 12 + 1,
      day - math.floor((153 * month + 2) / 5) + 1,
      math.floor(second / 3600), math.floor(second / 60) % 60, second % 60, tonumber(clock[2]))
  end
  return stamp
end

local function rq_seconds(millis)
  return string.format('%d.%03d', millis / 1000, millis % 1000)
end

-- Add an entry to a result stream, and keep the stream for `ttl` seconds (for ever if negative).
-- Redis sets 4 KB aside for a new stream, and gives it back when the stream is dumped and restored.
local function add_result(id, ttl, ...)
  local key = K.results .. id
  call('XADD', key, 'MAXLEN', '~', '10', '*', ...)
  local dump = redis.pcall('DUMP', key)
  if type(dump) == 'string' and #dump < 2048
    and redis.pcall('RESTORE', key, whole(math.max(ttl, 0) * 1000), dump, 'REPLACE').ok then return end
  if ttl < 0 then call('PERSIST', key) else call('EXPIRE', key, ttl) end
end

-- Put a settled job in a registry, and start its retention.
local function retain(registry, id, ttl)
  call('ZADD', registry, ttl < 0 and '+inf' or whole(clock[1] + ttl), id)
  if ttl >= 0 then call('EXPIRE', K.job .. id, whole(ttl)) end
end

-- Drop some of a registry's expired entries. True if there may be more.
local function prune(registry)
  local expired = call('ZRANGEBYSCORE', registry, 0, '(' .. clock[1], 'LIMIT', 0, 1000)
  if #expired > 0 then call('ZREM', registry, unpack(expired)) end
  return #expired == 1000
end

-- The records behind `job.get_executions()` and `worker.get_current_job()`. A claim's token is its execution's id.
local function add_execution(id, token, worker, foreign)
  local claim, time = id .. ':' .. token, rq_seconds(now)
  call('HSET', K.execution .. claim, 'id', token, 'job_id', id, 'worker_name', worker,
    'created_at', time, 'last_heartbeat', time)
  call('ZADD', K.executions .. id, '+inf', token)
  -- rq-dashboard unpickles a worker's current job, whatever its serializer, and ours would break its workers page.
  if foreign then call('SADD', K.rq_worker .. worker .. ':executions', claim) end
end

local function remove_execution(id, token, worker)
  local claim = id .. ':' .. token
  worker = worker or call('HGET', K.execution .. claim, 'worker_name')
  if worker then
    call('DEL', K.execution .. claim)
    call('ZREM', K.executions .. id, token)
    call('SREM', K.rq_worker .. worker .. ':executions', claim)
  end
end
