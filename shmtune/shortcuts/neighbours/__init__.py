"""One neighbour query serves every k. Begin with `query`."""
