"""Fleet-wide schedules."""
