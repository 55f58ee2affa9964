"""Local, memory-mapped copies of tables and embeddings, which may follow their changes."""
