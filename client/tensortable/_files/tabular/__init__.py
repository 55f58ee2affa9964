"""Reads sources that have columns. Everything here needs pyarrow."""
