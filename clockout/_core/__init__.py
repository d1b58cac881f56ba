"""What everything else builds on: errors, limits, text, events, models and the stop ladder."""
