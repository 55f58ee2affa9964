"""Each operation as a plain function that checks its arguments and makes its calls."""
