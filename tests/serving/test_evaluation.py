"""`evaluate`, against sums over the CSV of `recommend`."""

import io
import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from link_moe import LinkMoeError
from tests.serving.support import PEOPLE, unordered
from tests.support import write_rows

ABSENT = sorted(map(sorted, nx.non_edges(PEOPLE)))
LATER = [pair for pair in ABSENT if int(pair[0][1:]) // 12 == int(pair[1][1:]) // 12][::4] + ABSENT[100::400]


def test_the_figures_are_those_of_the_lists(people_run, tmp_path, cli):
    rows = [*LATER, LATER[0][::-1], *list(PEOPLE.edges)[:3], ("p00", "new"), ("new", "p00"), ("p05", "p05")]
    printed = cli(
        "evaluate", people_run, "--links", write_rows(tmp_path / "later.csv", rows), "--top", 50, "--out", "e.json"
    )
    found, later = json.loads((tmp_path / "e.json").read_text()), set(map(frozenset, LATER))
    top, own = (
        pd.read_csv(io.StringIO(cli("recommend", people_run, *flags).out))
        for flags in (["--top", 50], ["--per-node", 60])
    )
    is_right, worth = np.array([pair in later for pair in unordered(top)]), 1 / np.log2(np.arange(50) + 2)
    own["is_right"] = [pair in later for pair in unordered(own)]
    wrong_ahead = (~own.is_right).groupby(own.source).cumsum()[own.is_right]
    expected = {
        "precision@50": is_right.mean(),
        "recall@50": is_right.sum() / len(later),
        "ndcg@50": worth @ is_right / worth[: len(later)].sum(),
        "mrr": (1 / (1 + wrong_ahead)).mean(),
    }
    for name, value in expected.items():
        assert found["mixture"][name] == pytest.approx(value)
        assert found["mixture"][f"{name}_low"] < value < found["mixture"][f"{name}_high"]
    counts = {name: found["counts"][name] for name in ("new", "already_known", "unknown_nodes")}
    assert counts == {"new": len(later), "already_known": 3, "unknown_nodes": 1}
    assert all(name in printed.out and name in found for name in ("mixture", "ranker", "cn", "ppr"))


def test_a_heuristic_is_judged_by_its_own_list(people):
    best = sorted(nx.resource_allocation_index(PEOPLE), key=lambda row: -row[2])
    count = next(count for count in range(20, 40) if best[count - 1][2] > best[count][2] + 1e-4)
    assert people.evaluate([row[:2] for row in best[:count]], top=count).loc["ra", f"precision@{count}"] == 1


def test_links_that_are_all_known_are_refused(people):
    with pytest.raises(LinkMoeError, match="no new link: 2 links known already"):
        people.evaluate(list(PEOPLE.edges)[:2])
