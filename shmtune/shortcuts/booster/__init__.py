"""Boosted trees are fitted by the booster, on shared bins. Each library has a folder."""
