"""What an autoscaler reads and keeps."""
