"""Files that the client writes. Only the modules that need pyarrow import it."""
