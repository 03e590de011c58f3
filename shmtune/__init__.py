"""scikit-learn's searches with the same scores, many times sooner."""
