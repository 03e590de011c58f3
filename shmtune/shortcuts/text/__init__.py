"""A corpus is tokenised once, for all folds and vectorisers. Begin with `planning`."""
