"""Fits scikit-learn's `SVC` and `SVR` by libsvm's own steps, bit for bit.

    recipe             what is asked for                                              (no Numba)
    loading            compiles the kernels ahead of their use
    fitting            runs an estimator's own `fit`, with this package in libsvm's place
      training         one solution for each pair of classes, and the sigmoids for probabilities
        matrix         one kernel on one table: its cached rows, the solver, and decision values
          table        the rows, and the products and distances that all kernels share
            kernels/   the compiled code
    probe              compares all this with the installed scikit-learn
    sklearn_private    the private parts of scikit-learn that are replaced or imitated

Nothing is imported here, so that planning a search does not load Numba.
"""
