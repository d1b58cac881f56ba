review_parked(args.task_lists, false)
keep_types()
