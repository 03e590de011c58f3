"""XGBoost's candidates are fitted by the booster, on shared bins. Begin with `planning`."""
