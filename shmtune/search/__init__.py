"""The estimators that people hold."""
