"""Splits each call over a cluster's shards, and gives the answer that one server would give."""
