"""XGBoost's candidates on a card share a fold's bins. Begin with `xgboost`."""
