"""A pipeline's transformers are fitted once a fold. Begin with `planning`."""
