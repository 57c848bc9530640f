"""The runs and checkpoints that are kept of each format, and what is asked of them.

`python -m tests.stored.cases FILE.zip [NAME ...]` makes the archive of a new format, of all the cases or of some.
An archive is never made again.
"""

import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import networkx as nx
import numpy as np
import pandas as pd

import link_moe
import link_moe.analysis
from link_moe import Graph
from link_moe.cli.main import main
from tests.io.ogb_support import write_ogb_folder
from tests.richer.molecules import molecules
from tests.support import QUICK
from tests.typed.graphs import company

SMALL = {name: QUICK[name] | {"hidden_dim": 8} for name in ("ranker", "buddy")} | {"gate": QUICK["gate"]}
RUNS = {
    "edge-list": ("links.csv", {}),
    "directed": ("directed.csv", {"directed": True}),
    "two-sided": ("two-sided.csv", {"bipartite": True}),
    "timed": ("timed.csv", {"time": "when"}),
    "feature-table": ("links.csv", {"features": "data/nodes.csv"}),
    "new-graph": ("links.csv", {"test_graph": "data/other-split"}),
    "repeated-links": ("collab", {}),
    "held-back": ("links.csv", {"gate_links": "train"}),
    "hard-negatives": ("links.csv", {"negatives": "heart"}),
    "largest-budget": ("links.csv", {}),
    "labelled": ("labelled.csv", {}),
    "mixed": ("links.csv", {"features": "data/nodes.csv"}),  # these two have the experts that need no training
    "users": ("two-sided.csv", {"bipartite": True}),
    "typed-table": ("triples.csv", {"relation": "kind", "experts": "ranker,complex"}),
    "instant": ("links.csv", {"features": "data/nodes.csv", "preset": "instant"}),
    "weighted": ("events.csv", {"time": "when", "experts": "ranker,ease,wra"}),  # with non-links, and then updated
    "events": ("events.csv", {"time": "when", "repeats": True, "experts": "ranker"}),
    "sides": ("two-sided.csv", {"bipartite": True, "target_features": "data/items.csv", "experts": "ranker"}),
    "molecules": ("bonds.csv", {"graph_id": "graph", "targets": "data/contacts.csv", "experts": "ranker,gps"}),
    "packed-links": ("directed.csv", {"directed": True, "experts": "ranker"}),  # these two store their links as keys
    "packed-triples": ("triples.csv", {"relation": "kind", "experts": "complex"}),
}
# What `--graph` and `--features` are given.
NEW_GRAPHS = {
    "edge-list": {"graph": "data/other.csv"},
    "directed": {"graph": "data/other.csv"},
    "two-sided": {"graph": "data/two-sided.csv"},
    "timed": {"graph": "data/timed.csv"},
    "feature-table": {"graph": "data/other.csv", "features": "data/other-nodes.csv"},
    "mixed": {"graph": "data/other.csv", "features": "data/other-nodes.csv"},
    "new-graph": {"graph": "data/other-split"},
    "typed-table": {"graph": "data/other-triples.csv"},
}
CHECKPOINTS = {
    "gate": "--model gate --data.source runs/edge-list --model.max_epochs 2",
    "paper-gate": "--model paper_gate --data.source runs/edge-list --data.share 0.5 --model.max_settings 2",
    "expert": "--model gcn --data.source data/directed.csv --data.directed true --model.hidden_dim 8",
    "end-to-end": "--model end_to_end --data.source data/links.csv --model.experts [gcn,cn]",
}


def answers(name):
    """Tables by name, from the run `runs/NAME`."""
    mixture, found = link_moe.load(f"runs/{name}"), {}
    for prefix, graph in [("", {}), *([("new-", NEW_GRAPHS[name])] if name in NEW_GRAPHS else [])]:
        found[f"{prefix}top"] = top = mixture.recommend(top=20, **graph)
        found[f"{prefix}per-node"] = mixture.recommend(per_node=2, missing=0.3, **graph)
        found[f"{prefix}for"] = mixture.recommend(
            for_nodes=" in graph ".join(top.filter(["source", "graph"]).iloc[0]), **graph
        )
    pairs = pd.read_csv(f"data/pairs-{name}.csv", dtype=str)
    alone = {model: mixture.score(pairs, expert=model).score for model in mixture.metrics["valid"].keys() - {"mixture"}}
    found["scores"] = mixture.score(pairs, details=True).assign(**dict(sorted(alone.items())))
    return found | {"comparison": link_moe.analysis.comparison(f"runs/{name}")}


def prediction(name, out):
    """The arguments with which a checkpoint scores, by the configuration that was saved beside it."""
    return ["predict", "--config", f"fits/{name}/version_0/config.yaml", "--out", out]


def _links(seed, prefix):
    rows = np.random.default_rng(seed).permutation(nx.planted_partition_graph(4, 10, 0.6, 0.04, seed).edges)
    return pd.DataFrame(rows, columns=["source", "target"]).map(lambda node: f"{prefix}{node:02}")


def _nodes(seed, prefix):
    rng, group = np.random.default_rng(seed), np.arange(41) // 10
    columns = {
        "id": [f"{prefix}{node:02}" for node in range(41)],
        "pay": (1000 * (group + rng.random(41))).round(1),
        "share": [f"{value} %" for value in rng.integers(1, 99, 41)],
        "team": np.array(["red", "Blue", "green", "grey", "pink"])[group],
        "active": rng.choice(["yes", "no", ""], 41),
        "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(100 * group + rng.integers(99, size=41), "D"),
        "bio": [" ".join(f"w{4 * each + word}" for word in rng.integers(6, size=5)) for each in group],
    }
    return pd.DataFrame(columns)


def _write_data(folder):
    links, rng = _links(0, "n"), np.random.default_rng(0)
    sides = [
        (user, item) for user in range(20) for item in range(24) if rng.random() < 0.1 + 0.6 * (user % 3 == item % 3)
    ]
    events, (bonds, _, contacts) = links.sample(600, replace=True, random_state=0), molecules(range(20))
    events[-80:] = _links(2, "n")[:80].to_numpy()
    tables = {
        "links": links,
        "directed": pd.concat([links, links[::3].set_axis(["target", "source"], axis=1)]),
        "two-sided": pd.DataFrame(sides, columns=["source", "target"]),
        "timed": links.assign(when=pd.date_range("2024-01-01", periods=len(links))),
        "labelled": links.assign(label=np.arange(len(links)) % 8 > 0),
        "events": events.assign(when=range(600), weight=rng.integers(1, 9, 600), label=np.arange(600) % 8 > 0),
        "items": pd.DataFrame({"id": range(26), "genre": [f"genre{item % 3}" for item in range(26)]}),
        "bonds": bonds.rename(columns={"molecule": "graph"}),
        "contacts": contacts.rename(columns={"molecule": "graph"}),
        "other": _links(1, "m"),
        "other-nodes": _nodes(1, "m").iloc[:, ::-1],
        "triples": pd.DataFrame(company("", people=16), columns=["head", "kind", "tail"]),
        "other-triples": pd.DataFrame(company("x", 1, people=12), columns=["head", "kind", "tail"]),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    _nodes(0, "n").to_csv(folder / "nodes.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    write_ogb_folder(folder / "collab", "collab")
    assert main(["split", str(folder / "other.csv"), "--out", str(folder / "other-split")]) == 0


def _write_pairs(name):
    """Of any two nodes that the run may be asked about, be they linked or not."""
    listed = link_moe.load(f"runs/{name}").recommend(per_node=3)
    columns = listed.filter(["source", "target", "relation"])
    drawn = {column: np.random.default_rng(seed).choice(columns[column], 80) for seed, column in enumerate(columns)}
    (listed.filter(["source", "target", "graph"]) if "graph" in listed else pd.DataFrame(drawn)).to_csv(
        f"data/pairs-{name}.csv", index=False
    )


def _freeze(names):
    for folder in ("data", "expected"):
        Path(folder).mkdir()
    _write_data(Path("data"))
    usual = Graph.shape.fget
    largest = mock.patch.object(Graph, "shape", property(lambda graph: replace(usual(graph), num_links=10**9)))
    for name, (data, flags) in (each for each in RUNS.items() if each[0] in names):
        named = {each: QUICK[each] for each in flags.get("experts", "").split(",") if each in QUICK}
        options = {} if "preset" in flags else named | {"ranker": SMALL["ranker"]} if named else SMALL
        with largest if name == "largest-budget" else mock.patch("link_moe.tasks.weights._are_useful"):
            mixture = link_moe.fit(f"data/{data}", out=f"runs/{name}", options=options, **flags)
        if name == "weighted":
            mixture.add([("new", "n01"), ("new", "n02")]).save(f"runs/{name}")
        _write_pairs(name)
        for question, table in answers(name).items():
            table.to_parquet(f"expected/{name}-{question}.parquet")
    for name, arguments in (each for each in CHECKPOINTS.items() if each[0] in names):
        briefly = ["--trainer.default_root_dir", f"fits/{name}", "--trainer.max_epochs", "2"]
        assert main(["fit", *arguments.split(), *briefly]) == 0
        assert main(prediction(name, f"expected/{name}.csv")) == 0


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve().with_suffix("")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        _freeze(sys.argv[2:] or [*RUNS, *CHECKPOINTS])
        shutil.make_archive(str(archive), "zip")
