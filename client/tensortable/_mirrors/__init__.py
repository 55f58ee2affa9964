"""Local, memory-mapped copies of static resources."""
