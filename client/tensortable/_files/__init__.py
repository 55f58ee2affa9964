"""Files that the client reads."""
