"""TensorTable beside its peers. `make bench ARGS=--help` lists the options."""
