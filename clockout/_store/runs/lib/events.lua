-- Reading a history in bounded pieces.

-- Events from the index `from` up to `stop`, or as many as one call may carry; and whether that was all of them.
-- A list does not tell the size of an event before it is read, so they are read a few at a time.
function read_events(id, from, stop)
  local events, bytes = {}, 0
  while from < stop and #events < 1000 and bytes < 2 ^ 20 do
    local few = call('LRANGE', Key.history .. id, whole(from), whole(from + 4 < stop and from + 3 or stop - 1))
    if #few == 0 then return events, true end
    for _, event in ipairs(few) do
      events[#events + 1] = event
      bytes = bytes + #event
    end
    from = from + #few
  end
  return events, from >= stop
end

function signals_among(events)
  local signals, mark = {}, '{"type":"WorkflowExecutionSignaled"'
  for _, event in ipairs(events) do
    if string.sub(event, 1, #mark) == mark then signals[#signals + 1] = event end
  end
  return signals
end
