"""Grows the trees of LightGBM's CPU learner, bit for bit, on the leaf-wise core.

recipe, labels, tables      read the parameters, the targets and X as LightGBM does
mappers, binning, bundles   take a fold's bins from LightGBM, and work out each row's codes
objectives, medians         gradients, predictions, and the leaves of the l1 objective
sampling, splits, tree      draws, gains, ties and growth
rounds, training, stopping  run a fit, and stop it early
export                      gives the trees to a real estimator
probe                       compares with the installed LightGBM before any of this is trusted
"""
