-- `continue_as_new`: the id goes on under a new key, with a fresh history that starts with the signals nobody has read.
-- If those are too many for one call, most have been put in `next:<stage>` beforehand.

function signal_event(attributes)
  return event_text('WorkflowExecutionSignaled', attributes)
end

function is_staged(continuation)
  return call('LLEN', Key.next_history .. continuation.stage) == continuation.staged
end

function continue_as_new(id, key, continuation, late_signals)
  local run = Run.read(id, 'decider_list', 'timeout', 'is_cancelled')
  local history = Key.history .. id
  Run.set(id, {run_key = continuation.key, format = Const.format, seen = 0, note = '',
    signal_bytes = continuation.signal_bytes})
  wind_up(id, key, false)
  call('UNLINK', history)
  if continuation.staged > 0 then
    call('RENAME', Key.next_history .. continuation.stage, history)
    call('PERSIST', history)
  end
  open_history(id, run.decider_list, continuation.first_event, run.timeout)
  for _, attributes in ipairs(continuation.signals) do call('RPUSH', history, signal_event(attributes)) end
  for _, event in ipairs(late_signals) do call('RPUSH', history, event) end
  if run.is_cancelled then append_event(id, 'WorkflowExecutionCancelRequested') end
end
