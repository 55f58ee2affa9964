"""`python -m tensortable_cli`."""

from tensortable_cli.main import main

main()
