"""What a process tells about itself: metrics, health, and output on a terminal."""
