"""Fits scikit-learn's `LogisticRegression` by its solvers' own steps, bit for bit.

    recipe             what is asked for, and what a solver gives back                (no Numba)
    table              the rows, checked once                                         (no Numba)
    fitting            chooses the solver, and leaves real estimators fitted          (no Numba)
      own              the estimator's own solver                                     (no Numba)
      lbfgs            SciPy's L-BFGS-B, without the layers around it                 (no Numba)
      saga             SAG and SAGA, for eight candidates at a time
      liblinear        liblinear's two primal solvers
        kernels/       the compiled code
    probe              compares all this with the installed scikit-learn
    loading            compiles the kernels ahead of their use
    sklearn_private    the private parts of scikit-learn that are called or imitated

Nothing is imported here, so that planning a search does not load Numba.
"""
