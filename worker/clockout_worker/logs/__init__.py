"""The worker's logging: what every record carries, our own format, and how both fit into the app's set-up."""
