from shortcut_cases import Case, table
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

CASES = [
    Case(
        "an estimator that no shortcut knows",
        DecisionTreeRegressor(random_state=0),
        {"max_depth": [2, 4]},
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
