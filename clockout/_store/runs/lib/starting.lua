-- Starting a run, and deleting what a closed one left behind.

function forget_run(id)
  for _, status in ipairs({'completed', 'failed', 'timed_out', 'cancelled', 'terminated'}) do
    call('ZREM', Key.runs .. status, id)
  end
  if Run.get(id, 'status') then call('UNLINK', Run.key(id), Key.history .. id, Key.results .. id) end
  clear_timer('forget ' .. id)
end

function open_history(id, list, first_event, timeout)
  call('LPUSH', Key.history .. id, event_text('WorkflowExecutionStarted', first_event))
  queue_decision(id, list)
  if timeout ~= '0' then set_timer('timeout ' .. id, timeout) end
end

-- Takes a `RunSpec`, and returns a `Start`.
function start_run(spec)
  local id, options = spec.id, spec.options
  local old = Run.read(id, 'status', 'first_key')
  if old.first_key == spec.key then return Start.STARTED end
  if old.status == 'running' then return Start.HELD_BY_RUN end
  if call('EXISTS', Task.key(id)) == 1 then return Start.HELD_BY_TASK end
  if old.status then forget_run(id) end
  local timeout = options.timeout or '0'
  Run.set(id, {format = Const.format, name = spec.name, run_key = spec.key, first_key = spec.key, status = 'running',
    decider_list = options.decider_list, started = now_text(), seen = '0', timeout = timeout,
    keep = options.keep_history})
  call('ZADD', Key.runs .. 'running', whole(now_seconds * 1000000 + now_micros), id)
  call('SADD', Key.decider_lists, options.decider_list)
  open_history(id, options.decider_list, spec.first_event, timeout)
  return Start.STARTED
end
