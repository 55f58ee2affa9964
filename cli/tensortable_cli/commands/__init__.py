"""One file for each subcommand. Its function's docstring is its help."""
