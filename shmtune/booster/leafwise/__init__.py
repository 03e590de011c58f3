"""Holds what growing a tree best leaf first needs, under LightGBM's rules or scikit-learn's.

    layout, codes       one matrix of codes for all rows, and what a fit costs
    state, workspace    the records and arrays of a fit
    growth              starts a tree, divides a leaf's rows, and hands out the leaves' values
    screening, scans    put a ceiling on each column's gain in each node
    histograms, sums    make a node's float64 histogram of one column, when it is asked for
    queue               keeps the leaves in order of their gains

A library's rules bring their own gradients, their own scan of a histogram, and the loop.
"""
