"""Each operation, described once as the calls it makes. Nothing here touches the network."""
