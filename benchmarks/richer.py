"""What weights, non-links, events, text and many small graphs bring, judged from outside the product.

    python -m benchmarks.richer DATA_FOLDER --out FOLDER [weights] [non-links] [events] [text] [contacts]

A run that is finished in FOLDER is not trained again.
"""

import argparse
import logging
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

import link_moe

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def weights(data: Path, out: Path, seeds: int = 2) -> None:
    """A tenth of the links is hidden, and as many are recommended."""
    for file in ("edge_lists/marvel-unimodal-edges.csv", "weighted/flights.csv.gz"):
        links = pd.read_csv(data / file).set_axis(["source", "target", "weight"], axis=1)
        for seed in range(seeds):
            rng = np.random.default_rng(seed)
            order = rng.permutation(len(links))
            hidden, kept = links.iloc[order[: len(links) // 10]], links.iloc[order[len(links) // 10 :]]
            wanted, found = set(map(frozenset, zip(hidden.source, hidden.target, strict=True))), {}
            tables = {"none": kept.drop(columns="weight"), "weights": kept}
            for name, table in (tables | {"shuffled": kept.assign(weight=rng.permutation(kept.weight))}).items():
                mixture = link_moe.fit(table, out=out / f"{Path(file).name[:6]}-{seed}-{name}")
                top = mixture.recommend(top=len(hidden))
                found[name] = 100 * np.mean(
                    [frozenset(pair) in wanted for pair in zip(top.source, top.target, strict=True)]
                )
            print(file, seed, {name: round(float(value), 2) for name, value in found.items()}, flush=True)


def non_links(data: Path, out: Path) -> None:
    metrics = link_moe.fit(data / "weighted/bitcoin_alpha.csv.gz", out=out / "bitcoin").metrics["test"]
    print(pd.DataFrame(metrics).T.filter(regex="non_link|expected|^precision").round(3).to_string(), flush=True)


def events(data: Path, out: Path, pairs: int = 4_000_000) -> None:
    """The run's own figures, and then a sample of the test events, each against every target."""
    for file in ("CollegeMsg.txt.gz", "facebook.dat.gz"):
        path = data / "edge_lists" / file
        mixture = link_moe.fit(path, out=out / file[:8], time=3, repeats=True)
        print(file, {model: round(found["mrr"], 4) for model, found in mixture.metrics["test"].items()}, flush=True)
        rows = pd.read_csv(path, sep=r"\s+", names=["source", "target", "time"]).query("source != target")
        nodes, ranks = np.union1d(rows.source, rows.target), []
        tested = rows.sort_values("time").tail(len(rows) * 15 // 100).sample(pairs // len(nodes), random_state=0)
        for source, target, moment in tested.itertuples(index=False):
            others = np.setdiff1d(nodes, [source, *rows.target[(rows.source == source) & (rows.time == moment)]])
            scores = mixture.score(pd.DataFrame({"source": source, "target": [target, *others], "time": moment})).score
            ranks.append(1 + (scores[1:] > scores[0]).sum() + (scores[1:] == scores[0]).sum() / 2)
        merit = 1 / np.array(ranks)
        print(
            f"  exactly, on {len(ranks)} events: {merit.mean():.4f} +- {merit.std() / len(ranks) ** 0.5:.4f}",
            flush=True,
        )


def text(data: Path, out: Path, models: tuple[str | None, ...] = (TEXT_MODEL, None), count: int = 200) -> None:
    """Some pages lose all their links, and get 20 each. The peer lists the pages whose TF-IDF vectors are nearest."""
    links, nodes = (pd.read_csv(data / "text" / f"{name}.csv.gz") for name in ("edges", "nodes"))
    cold = np.random.default_rng(0).choice(nodes.id, count, replace=False)
    both = pd.concat([links, links.set_axis(links.columns[::-1], axis=1)])
    wanted = both[both.id_1.isin(cold)].groupby("id_1").id_2.agg(set)

    def recall(lists: dict[int, list[int]]) -> float:
        return 100 * np.mean(
            [len(partners.intersection(lists.get(node, []))) / len(partners) for node, partners in wanted.items()]
        )

    vectors = TfidfVectorizer().fit_transform(nodes.page_name + " " + nodes.page_type)
    cosines = (vectors[cold] @ vectors.T).toarray()
    cosines[np.arange(count), cold] = -1
    nearest = np.argsort(-cosines, kind="stable")[:, :20].tolist()
    print(f"TF-IDF: {recall(dict(zip(cold, nearest, strict=True))):.2f}", flush=True)
    for model in models:
        kept, folder = links[~links.isin(cold).any(axis=1)], out / f"text-{model is not None}"
        mixture = link_moe.fit(kept, features=nodes, text_model=model, out=folder)
        top = mixture.recommend(for_nodes=cold, per_node=20).astype({"source": int, "target": int})
        print(f"text model {model}: {recall(top.groupby('source').target.agg(list).to_dict()):.2f}", flush=True)


def contacts(data: Path, out: Path, **options: object) -> None:
    """The filtered MRR among atoms more than five bonds apart, on the graphs whose number ends in 9."""
    atoms, bonds, touching = (
        pd.read_csv(data / "contacts" / f"{name}.csv.gz") for name in ("atoms", "bonds", "contacts")
    )
    start, seen = time.monotonic(), (each[each.graph % 10 != 9] for each in (bonds, atoms, touching))
    mixture = link_moe.fit(
        next(seen), features=next(seen), targets=next(seen), graph_id="graph", out=out / "contacts", **options
    )
    print(f"trained in {(time.monotonic() - start) / 60:.1f} minutes", flush=True)
    atoms, bonds, touching = (each[each.graph % 10 == 9] for each in (atoms, bonds, touching))
    touching = pd.concat([touching, touching.rename(columns={"source": "target", "target": "source"})]).drop(
        columns="hops"
    )
    pairs = (
        touching[["graph", "source"]]
        .drop_duplicates()
        .merge(atoms[["graph", "node"]].rename(columns={"node": "target"}))
    )
    new = {"graph": bonds, "features": atoms}
    hops = (1 / (np.exp(mixture.score(pairs, expert="sp", **new).score) - 0.05)).round()
    scored = mixture.score(pairs, details=True, **new).filter(regex="^score$|_logit$").assign(fewest_bonds=-hops)
    scored = pd.concat([pairs, scored], axis=1)[hops > 5].merge(touching.assign(is_contact=True), how="left")
    rivals = dict(list(scored[scored.is_contact.isna()].groupby(["graph", "source"])))
    for model in scored.columns[3:-1]:
        ranks = []
        for graph, source, own in scored.loc[scored.is_contact.notna(), ["graph", "source", model]].itertuples(
            index=False
        ):
            theirs = rivals[graph, source][model].to_numpy() if (graph, source) in rivals else np.empty(0)
            ranks.append(1 + (theirs > own).sum() + (theirs == own).sum() / 2)
        print(f"{model}: {np.mean(1 / np.array(ranks)):.4f} over {len(ranks)} questions", flush=True)


JOBS = {"weights": weights, "non-links": non_links, "events": events, "text": text, "contacts": contacts}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--out", required=True, type=Path)
    given = parser.parse_intermixed_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    for job in given.jobs:
        JOBS[job](given.data, given.out)
