"""How calls and arrays travel."""
