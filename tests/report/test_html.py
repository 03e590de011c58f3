"""The report in a real browser, offline."""

import re
import shutil

import numpy as np
import pytest
from histories import history
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from shmtune import GridSearchCV
from shmtune.report.assessment import Assessment, Estimate
from shmtune.report.html import write_html
from shmtune.search.reporting_checkpoint import history_in

HOSTILE = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror=window.ran=1>",
    '<a href="x">a</a>',
    "<b>$x$ %{y} &lt;",
    '" onmouseover="window.ran=1',
    "<!--<script>{{ 7*7 }}",
]


@pytest.fixture(scope="module")
def browser():
    if (path := shutil.which("chromium")) is None:
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=path))
        browser.close()


@pytest.fixture
def opened(browser, tmp_path):
    """Fails the test on any error in the page, and on any request but that for the file."""
    page, faults, path = browser.new_page(offline=True), [], tmp_path / "report.html"
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url != path.as_uri() and faults.append(request.url))

    def open_report(source):
        source.report(path) if hasattr(source, "report") else write_html(source, path)
        page.goto(path.as_uri(), timeout=120_000)
        page.wait_for_selector("body[data-drawn]", timeout=120_000)
        return page

    yield open_report
    page.close()
    assert faults == []


def column(page, name):
    place = page.locator("th").all_text_contents().index(name) + 1
    return page.locator(f"td:nth-child({place})").all_text_contents()


@pytest.mark.filterwarnings("ignore")
def test_a_real_search_shows_every_part_and_sorts(opened):
    grid = {"C": [-1, 0.01, 2, 10], "kernel": ["rbf", "linear"]}
    search = GridSearchCV(SVC(), grid, n_jobs=1).fit(*load_iris(return_X_y=True))
    page = opened(search)
    assert column(page, "Candidate")[0] == str(search.best_index_)
    assert float(column(page, "score")[0]) == pytest.approx(search.best_score_, abs=1e-5)
    assert page.locator("tr.best .spread i").count() == 5
    for chart in ("#progress", ".parameter >> nth=0", ".parameter >> nth=1"):
        assert page.locator(chart).locator(".scatterlayer .point").count() == 6
    assert page.locator("#timeline .barlayer .point").count() == 40
    assert "caller" in page.text_content("#memory")
    assert "10 × failed" in page.text_content("#failures summary")
    assert "The 'C' parameter" in page.text_content("#failures summary")
    page.get_by_role("button", name="C", exact=True).click()
    assert column(page, "C")[::2] == ["-1", "0.01", "2", "10"]
    page.locator("th[aria-sort] button").click()
    assert column(page, "C")[::2] == ["10", "2", "0.01", "-1"]


def test_names_values_and_errors_stay_text(opened):
    text = " ".join(HOSTILE)
    record = history(
        [[row, row + 1] for row in range(len(HOSTILE))] + [["failed"] * 2],
        [{HOSTILE[1]: value} for value in [*HOSTILE, "\x1b\udc80"]],
        metric=HOSTILE[2],
        title=text,
        notices=[text],
        details={text: [text]},
        memory={HOSTILE[3]: {"private": 1, "shared": 1}},
    )
    record.fits.error[-2:] = text + "\udc80"
    record.fits.method[:] = HOSTILE[2]
    page = opened(record)
    assert sorted(column(page, HOSTILE[1])[:-1]) == sorted(HOSTILE)
    assert page.text_content("h1") == text and text in page.text_content("#failures pre")
    assert set(HOSTILE[2:4]) <= set(page.locator(".parameter .xtick").all_text_contents())
    assert page.text_content("#progress .ytitle") == HOSTILE[2]
    page.locator("#progress .scatterlayer .point").nth(1).hover(force=True)
    assert f"{HOSTILE[1]} = {HOSTILE[3]}" in page.text_content("#progress .hovertext")
    assert page.evaluate("window.ran") is None
    assert page.locator("img, a[href=x], svg text a, [onmouseover]").count() == 0


def test_column_and_metric_names_stay_text_on_their_way_through_a_checkpoint(opened, tmp_path):
    X, y = load_iris(return_X_y=True, as_frame=True)
    X.columns = HOSTILE[:4]
    model = make_pipeline(make_column_transformer(("passthrough", [])), SVC())
    name = "columntransformer__transformers"
    grid = {name: [[("a", "passthrough", [each])] for each in X]}
    metrics = {"scoring": {HOSTILE[1]: "accuracy", HOSTILE[3]: "f1_macro"}, "refit": HOSTILE[3]}
    search = GridSearchCV(model, grid, cv=2, n_jobs=1, checkpoint=tmp_path / "s.db", **metrics)
    results = search.fit(X, y).cv_results_
    page = opened(history_in(tmp_path / "s.db"))
    assert page.text_content("#progress .ytitle") == HOSTILE[3]
    assert page.text_content("#best dd") == repr(search.best_params_[name])
    page.get_by_role("button", name=HOSTILE[1], exact=True).click()
    expected = sorted(results[f"mean_test_{HOSTILE[1]}"], reverse=True)
    assert list(map(float, column(page, HOSTILE[1]))) == pytest.approx(expected, abs=1e-5)
    assert sorted(column(page, name)) == sorted(map(repr, grid[name]))
    assert page.evaluate("window.ran") is None and page.locator("img, svg text a").count() == 0


def test_partial_scores_are_marked_and_empty_cells_sort_last_either_way(opened):
    table = [[10, 20], [9, "pruned"], ["skipped"] * 2, [1, 2]]
    page = opened(history(table, [{"k": 10}, {"k": "auto"}, {"j": 1}, {"k": 9}], state="killed"))
    assert page.locator("figcaption").all_text_contents() == ["k"]
    assert page.text_content("#state") == "killed"
    assert column(page, "score") == ["15.000", "1.5000", "≈ 14.000", ""]
    assert column(page, "Status") == ["ok", "ok", "pruned, 1/2", "not run"]
    for expected in (["9", "10", "auto", ""], ["auto", "10", "9", ""]):
        page.get_by_role("button", name=re.compile("^k")).click()
        assert column(page, "k") == expected


def test_a_diverged_candidate_flattens_nothing_and_is_a_double_click_away(opened):
    page = opened(history([[7, 9], [6, 8], [5, 7], [4, 6], [-1e6, -2e6]]))
    assert page.locator("tr.best .spread i").first.get_attribute("style") == "left: 60%;"
    assert column(page, "Splits") == ["", "", "", "", "\u2039"]
    assert "1 far worse score lies below" in page.text_content(".caption")
    page.evaluate("progress._context.doubleClickDelay = 1e6")  # however slow this machine is
    page.locator("#progress .nsewdrag").dblclick(force=True)
    page.wait_for_function("() => progress.layout.yaxis.range[0] < -1e6")


def test_ten_thousand_candidates_make_a_page_of_bounded_size(opened):
    scores = np.random.default_rng(0).random((10_000, 2))
    page = opened(history(scores.tolist(), resources=np.where(np.arange(10_000) < 9000, 1.0, 3.0)))
    assert column(page, "Candidate")[0] == str(9000 + scores[9000:].mean(axis=1).argmax())
    assert page.evaluate("document.querySelectorAll('*').length") < 15_000
    assert "1,500 of 10,000" in page.text_content(".caption")
    page.click("#more")
    assert page.text_content("#shown") == "50 of 10,000 candidates"


@pytest.mark.parametrize("table", [[], [["failed"], ["skipped"], [np.nan]]])
def test_a_search_without_a_score_says_so(opened, table):
    assert "no candidate has all its scores" in opened(history(table)).text_content(".tiles")


def test_a_models_members_columns_and_classes_are_shown_as_text(opened):
    estimate = Estimate(-0.25, 0.01, -0.5, 10, "later", HOSTILE[:2], [[6, 1], [0, 3]])
    member = {"name": HOSTILE[2], "weight": 1, "params": {HOSTILE[3]: HOSTILE[4]}}
    found = Assessment([member], estimate, [HOSTILE[1]], {HOSTILE[1]: 0.8, HOSTILE[5]: 0.2})
    page = opened(history([[1, 2]], assessment=found))
    assert page.locator(".tile strong").all_text_contents()[:2] == ["-0.25", "-0.5"]
    assert HOSTILE[1] in page.text_content(".notice") and HOSTILE[4] in page.text_content(
        "#members"
    )
    assert page.locator("#importances td.left").all_text_contents() == [HOSTILE[1], HOSTILE[5]]
    assert page.locator("#importances i").nth(1).get_attribute("style") == "width: 25.0%"
    assert page.locator("#confusion td").all_text_contents() == ["6", "1", "0", "3"]
    assert page.evaluate("window.ran") is None and page.locator("img, a[href=x]").count() == 0


def test_a_regressions_errors_are_plotted(opened):
    estimate = Estimate(-1, 0.1, -2, 3, "held-out", None, [[1, 2, 3], [1.5, 2, 2.5]])
    page = opened(history([[1, 2]], assessment=Assessment(estimate=estimate)))
    assert page.locator("#errors .scatterlayer .point").count() == 3
