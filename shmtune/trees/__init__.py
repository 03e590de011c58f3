"""Grows the trees of scikit-learn's decision trees, forests and gradient boosting, bit for bit.

    recipe             what is asked for, and whether it is covered                  (no Numba)
    ranking            the columns become levels                                     (no Numba)
    loading            compiles the kernels ahead of their use
    export             fits a real estimator on the engine
    forest, boosting   one ensemble: its draws and its trees, as predictions or as estimators
      grower           one tree at a time, in memory that is used again
        kernels/       the compiled code
    probe              compares all this with the installed scikit-learn
    sklearn_private    the private parts of scikit-learn that the engine calls or imitates

Nothing is imported here, so that planning a search does not load Numba.
"""
