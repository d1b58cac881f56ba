"""What Redis and the workers do for a run, in memory and on a clock that jumps. It is behind `clockout.testing`."""
