"""The compiled part of the tree engine, which grows, prunes and applies one tree.

    growing           the order in which nodes are added, and when one stays a leaf
      variants        the limits that share a tree, and where they part
      splitting       one node: the draw of columns, and how each is tried
        screen, small_nodes, entropy   find a column's best cut from integer sums, without sorting
        scanning      finds it as scikit-learn does
        random_cuts   tries one random cut
        postponing    puts off sorts until their order is needed
          ordering, sorting   put rows in the order that scikit-learn leaves them in
          criteria    scikit-learn's own arithmetic
          rows        reads levels, and divides rows in any order
    routing           prunes the tree, and finds each row's leaf
    grouping          adds up each leaf's rows, for boosting
    state             the memory that all of them share with Python
    pointers, lanes   the structures and vectors that Numba lacks

Every file here is part of the compile cache's key, so code that Python runs lives one folder up.
"""
