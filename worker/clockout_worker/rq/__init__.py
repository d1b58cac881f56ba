"""Plain RQ jobs, under `--rq-jobs`. `job_work.py` and `serve_chores.py` run them, in children."""
