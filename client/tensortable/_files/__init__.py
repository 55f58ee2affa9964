"""Reads files as the rows of tables and embeddings, and writes those rows to files."""
