"""What a running server shows of itself: metrics and logs."""
