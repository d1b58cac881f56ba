return do_chores()
