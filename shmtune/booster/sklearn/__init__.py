"""Holds the rules of scikit-learn's `HistGradientBoosting*`.

recipe, sklearn_private     what is covered; the parts of `fit` that are left to scikit-learn
binning, thresholds         the validation split and the bins
training, leaves            rounds, early stopping and the finished estimator
tree, splits, state         the kernels that grow one tree
draws, interactions         the columns that a node may use
probe                       a small fit both ways, before the booster is trusted
"""
