from lightgbm import LGBMClassifier
from shortcut_cases import Case, table
from sklearn import ensemble

GRID = {"max_depth": [1, 2, 3, 4]}
CLASSES = table(target="classes")


def case(name, estimator, methods="continued", **options):
    halving = {"resource": "n_estimators", "min_resources": 2, "max_resources": 8, "factor": 2}
    options = {"scoring": "neg_log_loss", "halving": halving, "tolerance": 0} | options
    return Case(name, estimator, GRID, CLASSES, methods, without=("trees", "booster"), **options)


CASES = [
    case(
        "a forest with balanced classes",
        ensemble.RandomForestClassifier(random_state=0, class_weight="balanced"),
        on_workers=True,
    ),
    case(
        "a scorer that reads the stages",
        ensemble.GradientBoostingClassifier(random_state=0, subsample=0.6),
        scoring=lambda model, X, y: model.oob_score_ + model.train_score_.sum() + model.warm_start,
    ),
    case(
        "a warm start of the user's",
        ensemble.ExtraTreesClassifier(random_state=0, warm_start=True),
        "plain",
        reason="warm_start",
    ),
    case("LightGBM", LGBMClassifier(verbose=-1, n_jobs=1), weighted=True),
]
