#!lua
-- Start a run. In: a run spec (7). Out: see `start_run`.
-- include: runs
return start_run(ARGV, 1)
