"""What the client and the server share: errors, arrays, the wire codec and the kernels."""
