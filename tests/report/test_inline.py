"""What a fitted search shows in a notebook."""

from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn import config_context
from sklearn.datasets import load_iris
from sklearn.dummy import DummyRegressor
from sklearn.metrics import make_scorer, r2_score
from sklearn.naive_bayes import GaussianNB

from shmtune import GridSearchCV, HalvingGridSearchCV
from shmtune.search.reporting import inline_report

QUIET = {"cv": 2, "n_jobs": 1, "progress": False}
X, y = load_iris(return_X_y=True)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.rows, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        self.text += data
        if data.strip() and self.lasttag in ("td", "th"):
            self.rows[-1].append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_a_fitted_search_shows_its_leaders_and_charts_above_the_diagram():
    search = GridSearchCV(GaussianNB(), {"var_smoothing": np.logspace(-3, 1, 12)}, **QUIET)
    assert "<svg" not in search._repr_html_()
    formatter = pytest.importorskip("IPython.core.formatters").DisplayFormatter()
    shown = formatter.format(search.fit(X, y))[0]
    assert shown["text/plain"] == repr(search)
    assert shown["text/html"].startswith(inline_report(search))
    assert "<svg" in search._repr_html_() and "sk-container" in shown["text/html"]
    page = Page(inline_report(search))
    assert page.rows[0] == ["rank", "candidate", "score", "±", "var_smoothing"]
    assert page.rows[1][:3] == ["1", str(search.best_index_), f"{search.best_score_:.5g}"]
    assert (len(page.rows), len(page.all("svg")), len(page.all("circle"))) == (11, 2, 24)
    across = sorted(float(each["cx"]) for each in page.all("circle")[12:])
    assert np.ptp(np.diff(across)) < 0.3  # evenly, on a logarithmic axis
    best = page.all("circle")[-1]
    assert float(best["cy"]) == min(float(each["cy"]) for each in page.all("circle"))
    with config_context(display="text"):
        assert formatter.format(search)[0].keys() == {"text/plain"}


def test_it_loads_nothing_and_users_text_stays_text():
    class Noted(DummyRegressor):
        def fit(self, X, y):
            if self.constant.startswith("<!--"):
                raise ValueError(self.constant)
            self.constant_, self.n_outputs_ = np.ones((1, 1)), 1
            return self

    texts = ["</svg><script>a</script>", '" onmouseover="a', "<img src=x> &lt;", "<!--<b>{{ 7 }}"]
    scoring = {"<i>r2</i>": make_scorer(r2_score), "<u>": "r2"}
    search = GridSearchCV(Noted(), {"constant": texts}, scoring=scoring, refit=False, **QUIET)
    with pytest.warns(Warning):
        page = Page(inline_report(search.fit(X, y)))
    assert all(text in page.text for text in (*texts, *scoring))
    assert not {tag for tag, _ in page.tags} & {"script", "img", "i", "u", "link", "iframe"}
    assert not any(name.startswith(("on", "src", "href")) for _, each in page.tags for name in each)


def test_a_large_search_stays_small():
    grid = {"constant": np.linspace(0, 2, 400)}
    search = GridSearchCV(DummyRegressor(strategy="constant"), grid, **QUIET).fit(X, y)
    assert len(inline_report(search)) < 80_000


def test_halving_shows_its_resources_and_a_lone_candidate_needs_no_axis():
    grid = {"var_smoothing": [1e-9, 0.1, 10]}
    halving = HalvingGridSearchCV(GaussianNB(), grid, random_state=0, **QUIET).fit(X, y)
    assert Page(inline_report(halving)).rows[1][4] == "150"
    assert len(Page(inline_report(GridSearchCV(GaussianNB(), {}, **QUIET).fit(X, y))).rows) == 2
