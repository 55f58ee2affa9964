"""Carries calls between the network and the handlers."""
