#!lua
-- Create tasks of one activity. An id that is already a task's is left as it is.
-- In: a task spec (10), the id of a file's batch and how far it has come ('' for none), a nonce, then each task's id
--     and data. The nonce is needed only if the tasks could run and expire before this call is repeated.
-- Out: how many were new; or, having written nothing, an id that an open run holds.
-- include: tasks
local nonce = ARGV[13] ~= '' and ARGV[13]
if nonce and answered(nonce) then return tonumber(answered(nonce)) end

local function is_open_run(id)
  return call('HGET', K.run .. id, 'status') == 'running'
end

-- The first task needs no look ahead, since nothing has been written when it fails.
for i = 16, #ARGV, 2 do
  if is_open_run(ARGV[i]) then return ARGV[i] end
end
local spec, created = task_spec(ARGV, 1), 0
for i = 14, #ARGV, 2 do
  if create_task(spec, ARGV[i], ARGV[i + 1]) then
    created = created + 1
  elseif i == 14 and is_open_run(ARGV[i]) then
    return ARGV[i]
  end
end
if ARGV[11] ~= '' then call('SET', K.batch .. ARGV[11], ARGV[12], 'EX', WEEK) end
return nonce and answer(nonce, created) or created
