-- Redis's clock, bells and timers. Times are milliseconds since the epoch.
local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local WEEK = 7 * 86400

-- Redis and Lua write a number out as a float, which costs more than most commands. Hot paths use this, or a string.
local function whole(number)
  return string.format('%d', number)
end

local rung = {}
local function ring(bell)
  if not rung[bell] and call('EXISTS', bell) == 0 then
    call('RPUSH', bell, '1')
    call('EXPIRE', bell, '60')
  end
  rung[bell] = true
end

-- A timer is named `<kind> <id> [<seq>]`. One that is further off than a heartbeat will be seen by a heartbeat.
local function set_timer(name, wait)
  wait = tonumber(wait)
  call('ZADD', K.timers, whole(now + wait + 1), name)
  if wait < 1500 then ring(K.timer_bell) end
end

local function clear_timer(name)
  call('ZREM', K.timers, name)
end

-- For writes that leave no other trace of having happened: the answer given to this call before, if any.
local function answered(nonce)
  return call('GET', K.once .. nonce)
end

local function answer(nonce, reply)
  call('SET', K.once .. nonce, reply, 'EX', C.repeat_window)
  return reply
end

local function split(text)
  local parts = {}
  for part in string.gmatch(text, '[^,]+') do parts[#parts + 1] = part end
  return parts
end

local function error_json(kind, message, details)
  return '{"type":"' .. kind .. '","message":' .. cjson.encode(message) .. ',"traceback":""'
    .. (details and ',"details":' .. details or '') .. '}'
end
