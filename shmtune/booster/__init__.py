"""Grows the trees of XGBoost's CPU `hist` method, and keeps only their predictions.

    recipe, tables, labels      what is asked for, and whether it is covered      (no Numba)
    binning                     a fold's rows become codes, laid out as `layout` says
      cuts, sketch, codes       XGBoost's bin edges, and each cell's code
    training, rounds            one fit: its threads and its rounds
      workspace, state          its memory
      objectives, sampling      gradients; XGBoost's random stream
      tree                      the order of growth, and the routing of rows
        screen, vectors         cheap integer histograms put a ceiling on each column's gain
        splits, gains           XGBoost's own arithmetic, on the few columns that could win
      stopping, losses          the metric that decides when it stops early
    probe                       compares all this with the installed XGBoost

Nothing is imported here, so that planning a search does not load Numba.
"""
