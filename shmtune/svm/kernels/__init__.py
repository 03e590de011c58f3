"""The compiled code. Every sum that reaches a model has libsvm's terms, in libsvm's order.

state           the structures that Python and the kernels both see
products        dot products and distances of rows, exact or near
values          the kernel function, and the cache of its rows
active          the variables that the solver still looks at, and rows in their order
selection       the solver's two passes over those variables
solver          its steps
decisions       decision values
probabilities   the sigmoid for a pair of classes, and the coupling of all pairs
"""
