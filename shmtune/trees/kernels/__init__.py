"""The compiled part of the tree engine, which grows, prunes and applies trees.

    growing           the order in which nodes are added, and when one stays a leaf
      sampling        a forest's draws of rows and seeds
      variants        the limits that share a tree, and where they part
      splitting       one node: the draw of columns, and how each is tried
        screen, small_nodes, entropy   find a column's best cut from integer sums, without sorting
        scanning      finds it as scikit-learn does
        findings      keeps the screen's best cuts for the trees of other limits
        random_cuts   tries one random cut
        tabulated_cuts   tries all of a node's random cuts side by side
        postponing    puts off sorts until their order is needed
          ordering, sorting   put rows in the order that scikit-learn leaves them in
          aside       keeps rows with NaN apart, as scikit-learn does before 1.9
          criteria    scikit-learn's own arithmetic
          rows        reads levels, and divides rows in any order
    routing           prunes the tree, finds each row's leaf, and adds up votes
    grouping          adds up each leaf's rows, for boosting
    state             the memory that all of them share with Python
    pointers, lanes   the structures and vectors that Numba lacks

Every file here is part of the compile cache's key, so code that Python runs lives one folder up.
"""
