"""The report in a real browser, which must never log an error or ask the network for anything."""

import json

import pytest
from browser import MARKUP, card, drawn, open_page
from builders import event, shelf, tasteful_log, write_rows
from fakes import WordEncoder
from ranked_runs import STORED, write_run

pytestmark = pytest.mark.slow

COLOURS = """(charts) => charts.flatMap((chart) => chart.data)
    .filter((trace) => trace.marker?.symbol)
    .map((trace) => [[trace.hovertext].flat()[0]?.split("</b>")[0], trace.marker.color])"""
FIRST_EVENTS_TOOLTIP = """() => {
    Plotly.Fx.hover(document.querySelector("#memory .chart"), [{curveNumber: 1, pointNumber: 0}]);
    return document.querySelector("#memory .hovertext")?.textContent;
}"""


@pytest.fixture
def open_report(tidemem, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "tidemem.cli.commands.replay.run.SentenceEncoder", lambda name: WordEncoder()
    )
    file = tmp_path / "report.html"
    with open_page(offline=True) as (page, faults, requests):

        def open_report(*words, width=1200):
            code, _, err = tidemem("report", *words, "--html", file)
            assert code == 0, err
            page.set_viewport_size({"width": width, "height": 900})
            page.goto(file.as_uri())
            assert faults == []
            return drawn(page)

        yield open_report
    assert (faults, requests) == ([], [file.as_uri()])


def choose(page, menu, label):
    page.get_by_label(menu, exact=True).first.select_option(label=label)
    return drawn(page)


def test_a_drift_run_is_drawn_with_its_own_figures(open_report, tidemem, tmp_path):
    log = write_rows(tmp_path / "log", tasteful_log(users=120, days=6))
    items, run = write_rows(tmp_path / "items", shelf()), tmp_path / "run"
    flags = ("--scenario=abrupt", "--change-at=2024-01-04", "--systems=tidemem,star,popularity")
    results = json.loads(tidemem("drift", log, "--items", items, *flags, "--out", run, "--json")[1])
    page = open_report(run, "--users=0")
    sections = ["Summary", "Drift", "Accuracy", "Slices", "Details"]
    assert page.locator("nav a").all_inner_texts() == sections

    def lines():
        return card(drawn(page), "Recovery").locator(".chart").evaluate("chart => chart.data")

    curve = results["drift"]["systems"]["tidemem"]["curve"]
    steps = [step for step in curve if step["accuracy"]["changed"]["value"] is not None]
    assert lines()[-1]["y"] == [step["accuracy"]["changed"]["value"] for step in steps] != []
    page.get_by_role("button", name="tidemem", exact=True).first.click()
    assert "<b>tidemem" not in json.dumps(lines())
    choose(page, "Show", "Share of controls")
    assert "Recall" in page.locator("#drift").inner_text()

    choose(page, "Metric", "NDCG@5")
    bars = card(page, "Systems").locator(".chart").evaluate("chart => chart.data")
    scores = sorted((system["ndcg@5"] for system in results["systems"].values()), reverse=True)
    assert [bar["x"][0] for bar in bars] == scores


def test_markup_in_titles_ids_notes_and_names_stays_text(open_report, tidemem, tmp_path):
    log = [event(MARKUP + user, MARKUP + item, n) for user in "ab" for n, item in enumerate("xy")]
    items = [{"item_id": MARKUP + id_, "title": MARKUP, "categories": [MARKUP]} for id_ in "xyz"]
    files = write_rows(tmp_path / "<u>log", log), "--items", write_rows(tmp_path / "items", items)
    tidemem("replay", *files, "--out", run := tmp_path / "<u>run")
    other = write_run(tmp_path / "<script>", {"<u>%{y}&lt;": [1, 2] * 60, "star": [2] * 120})
    page = open_report(run, other)

    assert page.title() == "tidemem report: <u>run, <script>"
    assert MARKUP in card(page, "Recommendations, and why").inner_text()
    assert "</script><script>" in page.locator("#memory .chart").text_content()
    assert MARKUP in page.wait_for_function(FIRST_EVENTS_TOOLTIP).json_value()
    assert (page.locator("u").count(), page.locator("script").count()) == (0, 3)

    choose(page, "Run", "<script>")
    assert "<u>%{y}&lt;" in card(page, "Systems").locator(".ytick").all_text_contents()
    assert page.locator("u").count() == 0


def test_old_empty_and_unlike_runs_share_a_narrow_page(open_report, tmp_path):
    nine = {f"system-with-a-long-name-{n}": [n + 1, None] * 60 for n in range(8)}
    nine["star"] = [1] * 120
    page = open_report(
        STORED / "run-v3",
        STORED / "run-v4",
        write_run(tmp_path / "empty", {"tidemem": []}),
        write_run(tmp_path / "nine", nine),
        write_run(tmp_path / "reversed", dict(reversed(nine.items())), candidates="uniform:9"),
        width=360,
    )
    assert "uniform:9 (reversed)" in page.locator(".notice").first.inner_text()
    assert "2,767" in page.locator("#lm-spend").text_content()
    assert "shared-topic" in card(page, "Notes and their links").text_content()
    assert "No event was scored" in choose(page, "Run", "empty").locator("#accuracy").inner_text()
    assert "3 epochs" in choose(page, "Run", "run-v3").locator("#summary").inner_text()

    def colours(run):
        return dict(choose(page, "Run", run).locator(".chart.lines").evaluate_all(COLOURS))

    assert len(set((first := colours("nine")).values())) == 9
    assert colours("reversed") == first
