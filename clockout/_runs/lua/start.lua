local spec = args.spec
local id, options, signal = spec.id, spec.options, spec.signal

local receipt = args.receipt
if receipt and is_read_too_long_ago(receipt.read_at) then
  return Started({start = Start.JOINED, key = Const.too_late})
end
if receipt and has_receipt(receipt.row) then return Started({start = Start.JOINED, key = spec.key}) end

-- A repeat finds its own run by its key, unless it joined another, or that could have closed and expired.
local needs_memory = args.joins_open or options.if_closed == 'join' or signal
  or tonumber(options.keep_history) < Const.repeat_window

-- A signal that may start a run is known by the id, so that its repeat reaches no later run either.
local signals_run = signal and signal.id and signal_memory('of ' .. id, signal)

local function reply(start, key)
  if signals_run then call('SET', signals_run, key, 'NX', 'EX', id_retention(options.keep_history)) end
  if receipt then leave_receipt(receipt.row) end
  if needs_memory then remember_reply(spec.key, key) end
  return Started({start = start, key = key})
end

-- The caller must compare the headers itself, unless their digests are equal or it has done that.
local function is_in_doubt(key)
  local held = Run.read(id, 'first_key', 'sender')
  return key == held.first_key and held.sender ~= spec.sender and key ~= args.compared
end

local function join(key)
  return is_in_doubt(key) and Started({start = Start.JOINED, in_doubt = key}) or reply(Start.JOINED, key)
end

local before = needs_memory and earlier_reply(spec.key)
if before then return Started({start = before == spec.key and Start.STARTED or Start.JOINED, key = before}) end
before = signals_run and call('GET', signals_run)
if before then return join(before) end
if signal and has_had_signal(Run.get(id, 'first_key'), signal) then return join(Run.get(id, 'first_key')) end

if has_lost_any(args.written) then return Started({start = Start.VALUE_LOST}) end

local start = start_run(spec)
if has_added_chore then do_chores() end
if start == Start.STARTED then return reply(start, spec.key) end
local joins = start == Start.HELD_BY_RUN and args.joins_open
  or start == Start.HELD_BY_CLOSED_RUN and options.if_closed == 'join'
if not joins then return Started({start = start}) end

local held = Run.read(id, 'name', 'first_key')
if held.name ~= spec.name then return Started({start = start, workflow = held.name}) end
if signal and not is_in_doubt(held.first_key) then
  local steered, handlers = offer_signal(id, false, signal, args.is_checked)
  if steered ~= Steered.OK then
    return Started({start = start, signalled = Signalled({steered = steered, handlers = handlers})})
  end
end
return join(held.first_key)
