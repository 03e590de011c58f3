"""The tree engine fits scikit-learn's trees and their ensembles. Begin with `planning`."""
