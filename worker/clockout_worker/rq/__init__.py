"""Plain RQ jobs, under `--rq-jobs`. But for the flags, this runs in children."""
