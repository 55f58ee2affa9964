"""Users' data to arrays, and answers back to numpy."""
