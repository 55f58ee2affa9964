"""The data structures and arithmetic, in pure numpy: no I/O, locks or protobuf."""
