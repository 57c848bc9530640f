import base64
import os
import re
import shutil
from xml.etree import ElementTree

import matplotlib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from scipy.special import expit

import link_moe
from link_moe import LinkMoeError, analysis
from link_moe.analysis import top_links
from link_moe.analysis.charts import curves_chart, reliability, shown, styled
from link_moe.analysis.report import Answer
from link_moe.analysis.top_links import neighbourhood_chart, short_paths
from link_moe.serving.calibration import Calibration
from tests.analysis.pages import words
from tests.support import QUICK, RING, as_set, awkward_graph, communities, graph_of

ODD_NAMES = ["<script>", "$x^$", '"><img src=x>', "{{ 7*7 }}", "東京\x07", "&amp;", "a\u202eb", "W" * 300]


def fitted(out, data, experts=("cn",), gate=None, **given):
    options = {"gate": {"max_epochs": 1} | (gate or {})} | {name: QUICK[name] for name in experts if name in QUICK}
    link_moe.fit(data, out=out, experts=experts, options=options, **given)
    return out


def texts(address):
    svg = ElementTree.fromstring(base64.b64decode(address.partition(",")[2]))
    return [element.text for element in svg.iterfind(".//{*}text")]


@pytest.fixture(scope="module")
def odd_run(tmp_path_factory):
    """A sparse gate, and a node name that could do harm on every node."""
    reference, features = communities()
    names = [f"{ODD_NAMES[node % len(ODD_NAMES)]}{node}" for node in reference]
    links = pd.DataFrame([(names[u], names[v]) for u, v in reference.edges], columns=["source", "target"])
    folder = tmp_path_factory.mktemp("odd")
    links.to_csv(folder / "<b>&.csv", index=False)
    table = pd.DataFrame(features).add_prefix("word").assign(id=names)
    return fitted(folder / "run", folder / "<b>&.csv", ("mlp", "ncn", "ra"), {"top_k": 2}, features=table)


@pytest.fixture(scope="module")
def odd_report(odd_run):
    with matplotlib.rc_context({"text.usetex": True}):  # the user's own settings must not reach the report
        return analysis.write_report(odd_run)


def test_it_leads_with_the_runs_own_figures(odd_run, odd_report):
    metrics, text = link_moe.load(odd_run).metrics, words(odd_report)
    best = max(("cn", "aa", "ra", "sp", "katz", "ppr"), key=lambda name: metrics["valid"][name]["expected_mrr"])
    assert odd_report == odd_run / "report.html"
    assert f"its expected MRR is {metrics['test']['mixture']['expected_mrr']:.1%} (95% interval: " in text
    assert f"Best heuristic: {best}{metrics['test'][best]['expected_mrr']:.1%}" in text
    assert str(odd_run.parent) not in odd_report.read_text()


def test_in_a_browser_it_fetches_nothing_fits_a_phone_and_keeps_names_as_text(odd_run, odd_report):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    requests, complaints = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(odd_report.as_uri())
        for width in (1280, 320):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
        # The comparison, four groupings, the gains, two curves, calibration, precision and nine links.
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 19
        assert page.locator("script").count() == 0
        assert page.locator("header bdi").inner_text() == "<b>&.csv"
        names, chances = (page.locator(f".link {part}").all_inner_texts() for part in ("bdi", ".chance"))
    assert (requests, complaints) == ([odd_report.as_uri()], [])

    listed = link_moe.load(odd_run).recommend(top=9)
    ends = listed[["source", "target"]].to_numpy().ravel()
    for name, end in zip(names, ends, strict=True):
        assert name == end if end.isprintable() and len(end) < 60 else name[-1] == end[-1]
    assert any("<" in name for name in names)
    assert [float(chance[:-1]) for chance in chances] == pytest.approx(100 * listed.probability, abs=0.06)


def test_names_stay_text_in_a_drawing():
    graph = graph_of([(end, inner) for end in (0, 1) for inner in (2, 3, 4, 5)])
    with styled():
        drawn = texts(neighbourhood_chart(graph, np.array(ODD_NAMES, object), 0, 1, directed=True))
    assert sorted(drawn) == sorted(name.replace("\x07", "\ufffd") for name in ODD_NAMES[:6])


def test_joiners_and_spaces_are_spelling_and_wide_letters_take_more_room():
    for name in ("\u0645\u06cc\u200c\u0631\u0648\u0645", "Jean\u00a0Valjean", "山田\u3000太郎"):
        assert shown(name, 20) == name
    assert shown("a\u202e\x00\ud800\uffff", 20) == "a" + "\ufffd" * 4
    with styled():
        drawn = texts(neighbourhood_chart(graph_of([(0, 1)]), np.array(["a" * 16, "東" * 16], object), 0, 1, False))
    assert list(map(len, drawn)) == [16, 10]


def test_a_drawing_has_the_shortest_paths():
    reference, graph = awkward_graph(0)
    for u, v in list(nx.non_edges(reference))[::7]:
        near = nx.has_path(reference, u, v) and nx.shortest_path_length(reference, u, v) <= 3
        expected = [path[1:-1] for path in nx.all_shortest_paths(reference, u, v)] if near else []
        assert sorted(short_paths(graph, u, v).tolist()) == sorted(expected)


def ring(**columns):
    return pd.DataFrame(RING, columns=["source", "target"]).assign(**columns)


@pytest.mark.parametrize(
    ("data", "given", "said"),
    [
        (ring(time=np.arange(60) * 7 % 60), {"time": "time", "directed": True}, ["too few held-out links", "→"]),
        (ring(), {"bipartite": True, "experts": ("katz", "ppr")}, ["Its best single expert", "Gain against cost"]),
        (ring(), {"negatives": "heart", "experts": ("gcn",)}, ["has one expert, gcn"]),
    ],
    ids=["timed and directed", "two sides", "own negatives"],
)
def test_other_kinds_of_run(tmp_path, data, given, said):
    text = words(analysis.write_report(fitted(tmp_path / "run", data, **given)))
    assert [phrase for phrase in said if phrase not in text] == []
    assert not re.search(r"\b(nan|None|inf)\b", text)


def test_a_run_with_no_test_links_two_negatives_and_no_curves(tmp_path, cli):
    (tmp_path / "data").mkdir()
    parts = {"train_pos": "0 1\n1 2\n2 3\n3 4\n4 5", "valid_pos": "0 2\n1 3", "valid_neg": "0 5\n1 5"}
    for name, rows in parts.items():
        (tmp_path / "data" / f"{name}.txt").write_text(rows)
    run = fitted(tmp_path / "run", tmp_path / "data")
    for file in [*run.rglob("curves-*"), *run.rglob("cost-*")]:
        file.unlink()
    assert cli("report", run, "--out", "page.html").out == "page.html\n"
    text = words(tmp_path / "page.html")
    said = ["are optimistic", "Hits@2", "no training curves", "no test links to check", "all 8 unlinked pairs"]
    assert [phrase for phrase in said if phrase not in text] == []
    assert not (run / "report.html").exists()


def test_the_report_replaces_no_file_of_the_run_or_of_the_data(odd_run, refusal):
    [curves] = odd_run.glob("gate/curves-*.csv")
    for file in (curves, odd_run.parent / "<b>&.csv"):
        assert "replaces only an .html file" in refusal("report", odd_run, "--out", file)
    with pytest.raises(LinkMoeError, match="replaces only"):
        analysis.write_report(odd_run, odd_run / "manifest.json")


def test_a_folder_that_is_no_run_is_refused(tmp_path, refusal):
    assert "no such run folder" in refusal("report", tmp_path / "none")
    assert not (tmp_path / "none").exists()


def comparison(heuristic, expert):
    """`aa` wins on the validation links, and `cn` on the test links."""
    rows = [
        ("mixture", "mixture", 0.5, 0.5, 0, 0),
        ("ncn", "expert", 0.5, 0.5, *expert),
        ("cn", "heuristic", 0.2, 0.9, -0.5, -0.3),
        ("aa", "heuristic", 0.3, 0.5, *heuristic),
    ]
    table = pd.DataFrame(rows, columns=["model", "kind", "valid_expected_mrr", "expected_mrr", "lead_low", "lead_high"])
    return table.assign(lead=(table.lead_low + table.lead_high) / 2)


@pytest.mark.parametrize(
    ("heuristic", "expert", "links", "said"),
    [
        ((0.1, 0.2), (0.1, 0.2), 99, "links better than the best simple heuristic, and better than its best expert."),
        ((0.1, 0.2), (-0.1, 0.2), 99, "but not clearly better than its best expert."),
        ((0.1, 0.2), (-0.2, -0.1), 99, "but worse than its best expert."),
        ((0.1, 0.2), (0, 0), 99, "but no better than its best expert."),
        ((-0.1, 0.2), (0.1, 0.2), 99, "is not clearly better than the best simple heuristic."),
        ((-0.2, 0.1), (-0.2, -0.1), 99, "does not beat the best simple heuristic, and is worse than its best expert."),
        ((-0.2, -0.1), (0, 0), 99, "does worse than the best simple heuristic."),
        ((0.1, 0.2), (0.1, 0.2), 5, "whether the mixture beats a simple heuristic."),
    ],
)
def test_the_headline_claims_no_more_than_the_intervals(heuristic, expert, links, said):
    answer = Answer.of(comparison(heuristic, expert), ["cn", "ncn"], links)
    assert answer.headline.endswith(said)
    assert (answer.heuristic.model, answer.ahead.model) == ("aa", "cn")


def test_calibration_is_seen_to_hold_and_to_fail():
    """A pair is a missing link with the chance expit(score). A fifth of those validate, and two fifths test."""
    rng = np.random.default_rng(0)
    scores = rng.normal(-6, 2.5, 100_000)
    links = rng.permutation(np.flatnonzero(rng.random(100_000) < expit(scores)))
    valid, test, unknown = np.split(links, [len(links) // 5, 3 * len(links) // 5])
    others = np.delete(scores, valid)
    sample = others[::2], np.full(len(others[::2]), 2.0)
    calibration = Calibration(scores[valid], *sample, *sample, 9 * len(unknown), len(test))
    table = reliability(calibration, scores[test], 0.1)
    assert len(table) == 7
    assert table.observed.to_numpy() == pytest.approx(table.predicted.to_numpy(), rel=0.3)
    assert ((table.low < table.observed) & (table.observed < table.high)).all()
    flattered = reliability(calibration, scores[test] - 2, 0.1)
    assert flattered.high.iloc[-1] < flattered.predicted.iloc[-1]


@pytest.mark.parametrize("kind", ["plain", "directed", "typed"])
def test_the_shortlist_of_a_large_graph_is_bounded_and_holds_no_link(monkeypatch, kind):
    monkeypatch.setattr(top_links, "SHORTLIST", 400)
    edges = list(nx.powerlaw_cluster_graph(500, 3, 0.5, seed=0).edges)
    types = np.arange(len(edges)) % 3 if kind == "typed" else None
    graph = graph_of(edges, directed=kind != "plain", edge_type=types)
    pairs, owners = top_links.shortlist(graph)
    assert 100 < len(as_set(pairs)) == len(pairs) <= 400
    assert owners == 500 if kind == "typed" else 0 < owners <= 100
    assert not as_set(pairs) & as_set(graph.links)


def test_long_training_does_not_swell_the_page():
    def size(steps):
        noise = np.random.default_rng(0).random((2, steps))
        with styled():
            table = pd.DataFrame({"step": range(steps), "train/loss": noise[0], "valid/expected_mrr": noise[1]})
            return len(curves_chart(table, "#000000"))

    assert size(50_000) < 1.2 * size(200)


def test_hard_negatives_are_named_with_their_own_figure(split_folder, tmp_path):
    run = fitted(tmp_path / "run", split_folder, negatives="heart")
    written, mrr = analysis.write_report(run, "pages/"), link_moe.load(run).metrics["test"]["mixture"]["mrr"]
    assert written.parts == ("pages", "report.html")
    assert f"heart (generated), the mixture's MRR is {mrr:.1%}" in words(written)
    assert "steadier" not in words(written)
