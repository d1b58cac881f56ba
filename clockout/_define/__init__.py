"""What users declare: the app, its activities, workflows, options and schedules, and the JSON form of a call."""
