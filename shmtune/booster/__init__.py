"""Grows the trees of histogram boosting libraries: one core, and a folder of rules for each.

    layout, codes       where a fold's binned rows lie, and each cell's code
    screen, vectors     cheap integer histograms put a ceiling on each column's gain
    builds, fusing      round a·b + c as the libraries' builds for this processor do
    routing             divides a node's rows between its children
    allocation, pacing  make room for the screen, and cut a fit into slices that report progress
    leafwise/           best-first growth with subtracted histograms, for the last two below
    xgboost/            XGBoost's bins, gradients, draws, gains, ties and stopping
    lightgbm/           the same for LightGBM
    sklearn/            the same for scikit-learn's `HistGradientBoosting*`

Nothing is imported here, so that planning a search does not load Numba.
"""
