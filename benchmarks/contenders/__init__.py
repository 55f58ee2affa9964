"""Each contender's client and server. Only the process that runs one imports its library."""
