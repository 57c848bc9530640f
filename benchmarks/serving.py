"""A run in use: the server, updates and explanations. Time it on an idle machine.

    python -m benchmarks.serving http RUN          one client, and then 32 with an update in the middle
    python -m benchmarks.serving python RUN        the time of `explain`, and of `add` until the next answer
    python -m benchmarks.serving explained RUN     do the links that `explain` names matter most?
    python -m benchmarks.serving updated FILE      an updated run against a fresh one
    python -m benchmarks.serving newcomers FOLDER  users given by their links alone, against users trained on

No job changes RUN.
"""

import http.client
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import psutil

import link_moe
from link_moe.io.sources import load_split
from link_moe.run.folder import Run
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.space import PairSpace

COMMAND = [sys.executable, "-m", "link_moe"]


def _strangers(run: str, count: int) -> pd.DataFrame:
    served = Run.open(run).split.served
    pairs = PairSpace(served.known).sample(count, np.random.default_rng(0))
    return pd.DataFrame(served.nodes.ids[pairs.array()], columns=["source", "target"])


def _asking(port: int, nodes: np.ndarray, until: float) -> list[float]:
    """The seconds of each answer. Any failure ends the benchmark."""
    connection, found = http.client.HTTPConnection("127.0.0.1", port), []
    for node in nodes:
        if (start := time.monotonic()) > until:
            break
        connection.request("GET", f"/recommend?{urlencode({'node': node})}")
        if len(json.load(connection.getresponse())["links"]) != 10:
            sys.exit(f"a short list for {node}")
        found.append(time.monotonic() - start)
    return found


def _loads(port: int) -> int:
    (connection := http.client.HTTPConnection("127.0.0.1", port)).request("GET", "/health")
    return json.load(connection.getresponse())["loads"]


def over_http(run: str, clients: int = 32, seconds: int = 60) -> None:
    served, rng = Run.open(run).split.served, np.random.default_rng(0)
    nodes = served.nodes.ids[PairSpace(served.known).owners]
    with tempfile.TemporaryDirectory() as scratch:
        copy, start = shutil.copytree(run, Path(scratch, "run")), time.monotonic()
        _strangers(run, 1000).to_csv(links := Path(scratch, "new.csv"), index=False)
        server = psutil.Popen([*COMMAND, "serve", copy, "--port", "0"], stderr=subprocess.PIPE, text=True)
        try:
            port = int(next(found[1] for line in server.stderr if (found := re.search(r"http://.*:(\d+)", line))))
            print(f"ready after {time.monotonic() - start:.0f} s", flush=True)
            times = 1000 * np.array(_asking(port, rng.permutation(nodes)[:300], np.inf))
            print(f"one client: median {np.median(times):.0f} ms, 99th percentile {np.quantile(times, 0.99):.0f} ms")
            start, memory = time.monotonic(), []
            with ThreadPoolExecutor(clients) as pool:
                jobs = [pool.submit(_asking, port, rng.choice(nodes, 10**5), start + seconds) for _ in range(clients)]
                for step in range(6):
                    memory.append(server.memory_info().rss // 10**6)
                    if step == 2:
                        subprocess.run([*COMMAND, "update", copy, "--links", links], check=True)
                    time.sleep(max(start + (step + 1) * seconds / 6 - time.monotonic(), 0))
                answered = sum(len(job.result()) for job in jobs)
            while _loads(port) < 2:
                _asking(port, rng.choice(nodes, 10**5), time.monotonic() + 1)
            print(f"{clients} clients: {answered / seconds:.0f} answers a second, none failed; MB meanwhile {memory}")
            print(
                f"the update was taken up at {time.monotonic() - start:.0f} s: {server.memory_info().rss / 1e6:.0f} MB"
            )
        finally:
            server.terminate()


def in_python(run: str) -> None:
    mixture, new = link_moe.load(run), _strangers(run, 1000)
    top, times = mixture.recommend(for_nodes=new.source[:10].unique(), per_node=1), []
    for row in top.itertuples():
        start = time.monotonic()
        mixture.explain(row.source, row.target)
        times.append(time.monotonic() - start)
    print(f"explain: median {np.median(times):.2f} s, slowest {max(times):.2f} s", flush=True)
    start = time.monotonic()
    mixture.add(new).score(top)
    print(f"add 1,000 links, then score: {time.monotonic() - start:.1f} s", flush=True)
    mixture.recommend(for_nodes=top.source[0])
    print(f"  and then one node's list: {time.monotonic() - start:.1f} s in all")


def explained(run: str) -> None:
    """Each removal is a real update. The other links are drawn from those at the pair's ends."""
    mixture, rng, served, wins, ratios = (
        link_moe.load(run),
        np.random.default_rng(0),
        Run.open(run).split.served,
        [],
        [],
    )
    links = served.nodes.ids[served.graph.links.array()]
    for row in mixture.recommend(top=100).itertuples():
        why, pair = mixture.explain(row.source, row.target), [(row.source, row.target)]
        named = [(each["source"], each["target"]) for each in why.links]
        near = [link for link in map(tuple, links[np.isin(links, pair[0]).any(axis=1)]) if link not in named]
        others = [near[each] for each in rng.permutation(len(near)) if near[each][::-1] not in named][: len(named)]
        ours, theirs = (
            why.score - link_moe.load(run).add(remove=each).score(pair).score[0] if each else 0
            for each in (named, others)
        )
        wins.append(ours > theirs)
        ratios += [ours / (why.score - why.score_without)] if named else []
    quartiles = np.quantile(ratios, [0.25, 0.5, 0.75]).round(2)
    print(f"{sum(wins)} of {len(wins)}; the quartiles of the real fall over the stated one are {quartiles}")


def updated(file: str) -> None:
    served = load_split(file, reading=ReadOptions(directed=False, bipartite=False)).served
    links = pd.DataFrame(served.nodes.ids[served.graph.links.array()], columns=["source", "target"])
    links, tenth, found = links.sample(frac=1, random_state=0), len(links) // 10, {}
    wanted = set(map(frozenset, links[:tenth].to_numpy()))

    def precision(mixture: link_moe.Mixture) -> float:
        return 100 * np.mean(
            [frozenset(pair) in wanted for pair in mixture.recommend(top=tenth).iloc[:, :2].to_numpy()]
        )

    mixture = link_moe.fit(links[2 * tenth :], bipartite=False)
    found["before"], found["updated"] = precision(mixture), precision(mixture.add(links[tenth : 2 * tenth]))
    found["fresh"] = precision(link_moe.fit(links[tenth:], bipartite=False))
    print(Path(file).name, {name: round(float(value), 2) for name, value in found.items()}, flush=True)


def newcomers(folder: str, count: int = 200) -> None:
    """The users are added together, as each would be alone. A few are also asked about with `neighbours`."""
    train, test = (pd.read_csv(Path(folder, f"{part}.csv.gz"), dtype=str) for part in ("train", "test"))
    users = np.random.default_rng(0).choice(np.intersect1d(train.user, test.user), count, replace=False)
    wanted, own = test[test.user.isin(users)].groupby("user").item.agg(set), train.user.isin(users)

    def recall(lists: pd.DataFrame) -> float:
        listed = lists.groupby("source").target.agg(set)
        return 100 * np.mean([len(items & wanted[user]) / len(wanted[user]) for user, items in listed.items()])

    without, known = link_moe.fit(train[~own]), set(train.item[~own])
    alone = pd.concat(
        without.recommend(neighbours=known & set(train.item[train.user == user]), per_node=20).assign(source=user)
        for user in users[:40]
    )
    added, trained = (
        each.recommend(for_nodes=users, per_node=20) for each in (without.add(train[own]), link_moe.fit(train))
    )
    print(f"{count} users: added {recall(added):.2f}, trained on {recall(trained):.2f}")
    trained = trained[trained.source.isin(alone.source)]
    print(f"40 of them: by neighbours {recall(alone):.2f}, trained on {recall(trained):.2f}")


JOBS = {"http": over_http, "python": in_python, "explained": explained, "updated": updated, "newcomers": newcomers}

if __name__ == "__main__":
    for path in sys.argv[2:]:
        JOBS[sys.argv[1]](path)
