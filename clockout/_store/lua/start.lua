#!lua
-- Start a run. In: a run spec (7). Out: see `start_run`.
-- include: runs
if tonumber(ARGV[7]) >= C.repeat_window then return start_run(ARGV, 1) end
-- This run could close and expire before the call is repeated.
return answered(ARGV[2]) or answer(ARGV[2], start_run(ARGV, 1))
