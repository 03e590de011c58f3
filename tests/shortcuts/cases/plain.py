from shortcut_cases import Case, table
from sklearn.linear_model import HuberRegressor, Ridge

CASES = [
    Case(
        "an estimator that no shortcut knows",
        HuberRegressor(),
        {"alpha": [0.1, 4]},
        table(),
        "plain",
        reason="No shortcut knows",
        weighted=True,
    ),
    Case(
        "shortcuts turned off",
        Ridge(),
        {"alpha": [0.1, 1, 10, 100]},
        table(),
        "plain",
        reason="shortcuts=False",
        options={"shortcuts": False},
    ),
]
