"""The subcommands. Each function's docstring is its help."""
