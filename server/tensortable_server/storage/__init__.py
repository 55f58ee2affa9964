"""The data directory. docs/storage.md gives its format. Everything here blocks."""
