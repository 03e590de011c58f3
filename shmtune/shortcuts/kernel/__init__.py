"""One kernel matrix serves every C. Begin with `solving`."""
