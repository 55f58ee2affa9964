"""Serves a plan's calls from a cluster, with the answers that one server would give."""
