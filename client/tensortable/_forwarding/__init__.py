"""Serves a plain call through the router: it does first what a client would have done itself."""
