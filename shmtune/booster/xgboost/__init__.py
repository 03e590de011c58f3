"""XGBoost's rules: grows the trees of its CPU `hist` method on the booster's core.

recipe, tables, labels      what is asked for, and whether it is covered      (no Numba)
binning, cuts, sketch       a fold's rows become codes, by XGBoost's bin edges
training, rounds            one fit: its threads and its rounds
  workspace, state          its memory
  intercepts, objectives    first margins; gradients
  sampling                  XGBoost's random stream
  tree                      the order of growth
    splits, gains           XGBoost's own arithmetic, on the few columns that could win
    doubts, replay          its order of addition, at the few nodes where that decides
  leaves, saving            what becomes of a finished tree
  stopping, losses          the metric that decides when it stops early
models, export              a fit becomes a real estimator
probe                       compares all this with the installed XGBoost
"""
