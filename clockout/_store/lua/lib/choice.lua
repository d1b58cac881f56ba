-- Choosing workers.
-- include: base

-- The live workers that are not already leaving, and those of them that pass the selection's filters.
local function survey(selection)
  local fleet, eligible, named = {}, {}, {}
  for _, name in ipairs(selection.workers or {}) do named[name] = true end
  for _, incarnation in ipairs(call('ZRANGEBYSCORE', K.leases, '(' .. now, '+inf')) do
    local f = call('HMGET', K.worker .. incarnation,
      'name', 'host', 'lists', 'order', 'draining', 'guest', 'quiet', 'ticking', 'lease')
    if f[1] and not (f[4] or f[5] or f[6]) then
      local worker = {id = incarnation, name = f[1], host = f[2], lists = f[3], quiet = f[7], lease = f[9],
        running = call('HLEN', K.claims .. incarnation) + (f[8] or 0)}
      fleet[#fleet + 1] = worker
      -- A worker with no task list only decides, and is chosen only by name.
      local fits = named[worker.name] or (not selection.workers and worker.lists ~= '')
      if selection.host and selection.host ~= worker.host then fits = false end
      if fits and selection.task_list then
        fits = string.find(',' .. worker.lists .. ',', ',' .. selection.task_list .. ',', 1, true)
      end
      if fits and selection.labels then
        local labels = cjson.decode(call('HGET', K.worker .. incarnation, 'labels') or '{}')
        for key, value in pairs(selection.labels) do fits = fits and labels[key] == value end
      end
      if fits then eligible[#eligible + 1] = worker end
    end
  end
  return fleet, eligible
end

-- Pick `count` of the candidates: spare a task list's last worker, then take those with the fewest running tasks,
-- then those whose host is soonest empty. Each gains `last_of`, the lists that it leaves with no worker.
local function pick(fleet, candidates, count)
  local serving, parsed, size, load = {}, {}, {}, {}
  for _, worker in ipairs(fleet) do
    parsed[worker.lists] = parsed[worker.lists] or split(worker.lists)
    worker.serves = worker.quiet and {} or parsed[worker.lists]
    for _, list in ipairs(worker.serves) do serving[list] = (serving[list] or 0) + 1 end
    size[worker.host] = (size[worker.host] or 0) + 1
    load[worker.host] = (load[worker.host] or 0) + worker.running
  end

  -- Sorting plain numbers is several times faster than sorting with a comparison written in Lua.
  local ranks, first, by_rank, total = {}, {}, {}, #candidates
  for i, worker in ipairs(candidates) do
    local host = worker.host
    first[host] = first[host] or i
    local rank = (math.min(worker.running, 1023) * 2 + math.min(load[host], 1)) * 256 + math.min(size[host], 255)
    ranks[i] = (rank * total + first[host] - 1) * total + i - 1
    by_rank[ranks[i]] = worker
  end
  table.sort(ranks)

  local chosen = {}
  for _, spare in ipairs({true, false}) do
    for _, rank in ipairs(ranks) do
      if #chosen == count then return chosen end
      local worker, last_of = by_rank[rank], {}
      for _, list in ipairs(worker.serves) do
        if serving[list] == 1 then last_of[#last_of + 1] = list end
      end
      if not worker.last_of and not (spare and last_of[1]) then
        for _, list in ipairs(worker.serves) do serving[list] = serving[list] - 1 end
        size[worker.host] = size[worker.host] - 1
        worker.last_of, worker.empties = table.concat(last_of, ','), size[worker.host] == 0
        chosen[#chosen + 1] = worker
      end
    end
  end
  return chosen
end
