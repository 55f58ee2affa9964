"""The `tensortable` command."""
