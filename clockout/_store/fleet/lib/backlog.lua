-- What a heartbeat does for a worker's lists. Ringing for each that has work makes up for a token that was lost.

-- Returns whether any of them has a decision waiting.
function ring_for_decisions(lists)
  local found = false
  for _, list in ipairs(lists) do
    if call('EXISTS', Key.decisions .. list) == 1 then
      ring(Key.decision_bell .. list)
      found = true
    end
  end
  return found
end

-- Takes a worker's `task_lists` and `concurrency`. Returns whether they have tasks, and whether they have suspects.
function ring_for_tasks(worker)
  local has_tasks, has_suspects = false, false
  for _, list in ipairs(split_names(worker.task_lists)) do
    if call('EXISTS', Key.suspects .. list) == 1 then
      has_suspects = true
      -- With one slot in each child, every task has a process to itself anyway.
      if worker.concurrency == '1' then call('LMOVE', Key.suspects .. list, Key.queue .. list, 'RIGHT', 'LEFT') end
    end
    if call('EXISTS', Key.queue .. list) == 1 then
      ring(Key.task_bell .. list)
      has_tasks = true
    end
  end
  return has_tasks, has_suspects
end

-- Returns whether there is more to prune.
function prune_registries(worker)
  local is_more = false
  for _, list in ipairs(split_names(worker.task_lists)) do
    if prune(Key.finished .. list) or prune(Key.failed .. list) then is_more = true end
  end
  return is_more
end
