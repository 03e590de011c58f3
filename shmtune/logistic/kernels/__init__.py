"""The compiled part of the solvers for logistic regression.

    saga           epochs of SAG and SAGA, with one candidate in each lane of a vector
      gradients    the loss's derivative for one row
      lagging      the steps that a weight has missed since its column last had a value
    trust_region   the passes over the rows that liblinear's L2 solver makes
    descent        one Newton step of liblinear's L1 solver
    exponential    the C library's `exp`, for a whole vector
    lanes          the vectors that Numba lacks
    records        the memory that kernels share with Python

Every sum is taken in the order of the code that it imitates, and no product is fused with a sum.
"""
