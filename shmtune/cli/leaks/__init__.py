"""Finds what would flatter a score on shuffled folds: time order, repeats and giveaways."""
