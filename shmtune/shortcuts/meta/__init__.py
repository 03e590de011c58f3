"""Serves the estimator inside a meta-estimator, such as a calibrator. Begin with `planning`."""
