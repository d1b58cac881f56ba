-- This runs for each of a million tasks, so it looks at text and seldom parses any. sieve.py describes the clues.
local find, byte = string.find, string.byte
local sealed_start = Const.start_of_envelope .. string.sub(Const.sealed_text, 2)
local passed, sealed, strangers, looked_at, held_back = {}, {}, {}, 0, 0

local defaults_of = {}
for _, known in ipairs(args.known) do defaults_of[known.activity] = known.defaults end

local function is_past_line(text, from, at)
  return at > (find(text, '\n', from, true) or at)
end

local function rest_of_line(text, from)
  return string.sub(text, from, (find(text, '\n', from, true) or 0) - 1)
end

-- Whether the line that begins at `from` shows one of these signs.
local function shows(text, from, signs)
  for i = 1, #signs do
    local sign = signs[i]
    local at = find(text, sign.text, from + 1, true)
    while at and at <= #text do
      if find(text, sign.pattern, at - 1) then
        if is_past_line(text, from, at) then break end
        return true
      end
      at = find(text, sign.text, at + 1, true)
    end
  end
  return not signs[1]
end

local function may_have(text, from, clue, signs)
  return shows(text, from, signs) or (clue.may_be_escaped and find(text, '\\', from, true))
end

local function may_leave_out(record, from, is_named, default)
  if is_named then
    local at = find(record, default.after_comma, from, true) or find(record, default.after_brace, from, true)
    if not at then return true end
    local inner = find(record, '{', from + 1, true)
    -- Or else that may be a key inside some argument, or inside the result.
    if not inner or inner > at then return false end
  end
  local is_read, given = pcall(cjson.decode, rest_of_line(record, from))
  if not is_read then return true end
  if is_named then return given[default.name] == nil end
  return #given[1] < default.position and given[2][default.name] == nil
end

-- What the input of a task with this shared line has to show: the clues that its headers do not answer.
local function needs_of(shared)
  local name, needs = name_in_shared_line(shared), {}
  if args.name and name ~= args.name then return false end
  if args.clues[1] and defaults_of[name] == nil then defaults_of[name], strangers[#strangers + 1] = false, name end
  if not defaults_of[name] then return needs end
  local headers_at = find(shared, '"headers":', 1, true)
  for number, clue in ipairs(args.clues) do
    if not (headers_at and may_have(shared, headers_at, clue, clue.in_headers)) then
      local need = {clue = clue}
      for _, default in ipairs(defaults_of[name]) do
        if default.clue == number then
          need[#need + 1] = {name = default.name, position = default.position,
            after_comma = ',"' .. default.name .. '":', after_brace = '{"' .. default.name .. '":'}
        end
      end
      needs[#needs + 1] = need
    end
  end
  return needs
end

-- Most tasks have the shared line of the one before.
local needs_by_line, shared, between_breaks, needs = {}, nil, '\n\n\n\n', nil

local function task_may_match(entry, record)
  local _, last = find(record, between_breaks, 1, true)
  if not last then
    local line, ends_at = shared_line_of(record)
    if not line then return true end
    if needs_by_line[line] == nil then needs_by_line[line] = needs_of(line) end
    shared, between_breaks, needs, last = line, '\n' .. line .. '\n', needs_by_line[line], ends_at
  end
  if not (needs and needs[1]) then return needs end
  local from = last + 1
  local first, _, third = byte(record, from, from + 2)
  local is_named = first == 123  -- `{`
  if not (is_named or first == 91) then return true end  -- `[`. Its input lies beside the record.
  if third == 36 and find(record, Const.start_of_envelope, from, true) == from then  -- `$`
    if find(record, sealed_start, from, true) == from then
      local count = #sealed
      sealed[count + 1], sealed[count + 2], sealed[count + 3] = entry, shared, rest_of_line(record, from)
    end
    return true
  end
  for i = 1, #needs do
    local need = needs[i]
    local clue = need.clue
    local is_met = (not clue.word or find(record, clue.word, from, true))
      and may_have(record, from, clue, is_named and clue.in_named or clue.in_any_input)
    for j = 1, #need do is_met = is_met or may_leave_out(record, from, is_named, need[j]) end
    if not is_met then return false end
  end
  return true
end

local function job_may_match(entry)
  local job = Job.try_read(string.match(entry, '^[^:]*'), 'name')
  local description = job.name
  if not description then return true end
  if args.name and name_of_job(description) ~= args.name then return false end
  local line = string.gsub(description, '\n', ' ')
  for _, clue in ipairs(args.clues) do
    if not may_have(line, 1, clue, clue.in_any_input) then return false end
  end
  return true
end

for _, range in ipairs(args.ranges) do
  local entries, kept = call(range.command, range.key, range.first, range.last), {}
  local records = entries[1] and call('MGET', unpack(task_keys(entries)))
  for i = 1, #entries do
    local entry, record = entries[i], records[i]
    if (record and task_may_match(entry, record)) or (not record and job_may_match(entry)) then
      kept[#kept + 1] = entry
    end
  end
  passed[#passed + 1], looked_at, held_back = kept, looked_at + #entries, held_back + #entries - #kept
  if looked_at >= 400 then break end
end
return Sifted({passed = passed, held_back = held_back, sealed = sealed, strangers = strangers})
