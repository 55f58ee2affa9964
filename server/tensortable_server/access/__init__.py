"""Who may connect, and what each caller may do."""
