"""MediaPipe's operators on landmarks."""
