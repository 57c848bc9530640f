"""Time and peak memory of other libraries at link-moe's large jobs, each in its own process of one thread.

    python -m benchmarks.peers DATA [networkit] [scipy] [implicit] [pykeen] [--sizes 1m 10m 30m]

DATA holds recommend/gowalla and kg. The libraries come with the extra `bench`.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import trials
from benchmarks.graphs import write_graph
from benchmarks.recommenders import ROWS, judged
from benchmarks.scale import GENERATED

MOST_GB = 16
PRODUCTS_AT_ONCE = 2**25
STEPS_TIMED, BATCH = 40, 256


def list_by_networkit(edges: Path) -> str:
    """The best pairs by Adamic-Adar, one for every ten links."""
    import networkit

    links = pd.read_csv(edges, engine="pyarrow").to_numpy(np.uint64).T.copy()
    graph, predicting = networkit.GraphFromCoo(tuple(links), n=int(links.max()) + 1), networkit.linkprediction
    scored = predicting.AdamicAdarIndex(graph).runOn(predicting.MissingLinksFinder(graph).findAtDistance(2))
    return f"{len(predicting.LinkThresholder.byCount(scored, links.shape[1] // 10)):,} rows"


def list_by_scipy(edges: Path) -> str:
    links = pd.read_csv(edges, engine="pyarrow").to_numpy(np.int32).T
    return f"{best_by_adamic_adar(links, links.shape[1] // 10).shape[1]:,} rows"


def best_by_adamic_adar(links: np.ndarray, count: int) -> np.ndarray:
    """Sources, targets and scores, from blocks of the sparse product."""
    shape = [links.max() + 1] * 2
    linked = sparse.csr_array((np.ones(links.size, np.float32), np.hstack([links, links[::-1]])), shape)
    degree = linked.sum(axis=1)
    weighed = sparse.diags_array(1 / np.log(np.maximum(degree, 2))) @ linked
    blocks = np.cumsum(linked @ degree, dtype=float) // PRODUCTS_AT_ONCE
    best, floor = np.empty((3, 0)), 0.0
    for rows in np.split(np.arange(shape[0]), np.flatnonzero(np.diff(blocks)) + 1):
        scores = (linked[rows] @ weighed).tocoo()
        is_kept = (scores.data > floor) & (rows[scores.row] < scores.col)
        found = rows[scores.row[is_kept]], scores.col[is_kept], scores.data[is_kept]
        if is_kept.any():
            best = np.hstack([best, np.stack(found)[:, linked[found[:2]] == 0]])
        if best.shape[1] > count:
            best = best[:, np.argpartition(-best[2], count)[:count]]
            floor = best[2].min()
    return best


def lists_by_implicit(folder: Path) -> str:
    """Each user's best items by ALS, with the library's defaults."""
    from implicit.als import AlternatingLeastSquares

    train = pd.read_csv(folder / "train.csv.gz")
    (users, user_ids), (items, item_ids) = train.user.factorize(), train.item.factorize()
    liked = sparse.csr_matrix((np.ones(len(train), np.float32), (users, items)))
    (model := AlternatingLeastSquares(num_threads=1, random_state=0)).fit(liked, show_progress=False)
    best, _ = model.recommend(np.arange(len(user_ids)), liked, N=ROWS)
    listed = pd.DataFrame({"source": user_ids.repeat(ROWS), "target": item_ids[best.ravel()]})
    recall, ndcg = judged(listed.assign(rank=listed.index % ROWS + 1), pd.read_csv(folder / "test.csv.gz"))
    return f"Recall@20 {100 * recall:.2f}, NDCG@20 {100 * ndcg:.2f}"


def steps_by_pykeen(folder: Path) -> str:
    """ComplEx of link-moe's rank, with each answer ranked among all the entities, as in Lacroix et al."""
    from pykeen.models import ComplEx
    from pykeen.training import LCWATrainingLoop, TrainingCallback
    from pykeen.triples import TriplesFactory

    class Clock(TrainingCallback):
        def post_batch(self, *_, **__) -> None:
            ends.append(time.monotonic())
            if len(ends) > STEPS_TIMED:
                raise TimeoutError

    triples, ends = TriplesFactory.from_path(folder / "train.txt", create_inverse_triples=True), []
    model = ComplEx(triples_factory=triples, embedding_dim=200, loss="crossentropy", random_seed=0)
    loop = LCWATrainingLoop(model=model, triples_factory=triples, optimizer="adagrad")
    with suppress(TimeoutError):
        loop.train(triples, num_epochs=1, batch_size=BATCH, callbacks=Clock(), use_tqdm=False)
    questions = sum(len(np.unique(triples.mapped_triples[:, [end, 1]], axis=0)) for end in (0, 2))
    return f"one pass would take {np.diff(ends).mean() * questions / BATCH:.0f} s"


def _measured(job, *arguments) -> tuple[str, str, str]:
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_GB * 10**9,) * 2)
    start, result = time.monotonic(), job(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB
    return f"{time.monotonic() - start:.0f}", f"{peak:.1f}", str(result)


def measured(job, *arguments) -> tuple[str, str, str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(_measured, job, *arguments).result()
        except (MemoryError, BrokenProcessPool) as error:
            return "", "", f"{type(error).__name__} with a limit of {MOST_GB} GB"


def compare(data: Path, peers: list[str], sizes: list[str]) -> None:
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    trials.print_header("Library", "Data", "Seconds", "Peak GB", "Result")
    listers = {name: job for name, job in (("networkit", list_by_networkit), ("scipy", list_by_scipy)) if name in peers}
    for size in sizes if listers else ():
        with tempfile.TemporaryDirectory() as scratch:
            measured(write_graph, *GENERATED[size], Path(scratch))  # a child's peak memory starts from its parent's
            for name, job in listers.items():
                trials.print_row(name, size, *measured(job, Path(scratch, "edges.csv")))
    if "implicit" in peers:
        trials.print_row("implicit", "gowalla", *measured(lists_by_implicit, data / "recommend/gowalla"))
    for name in ("fb15k237", "wn18rr") if "pykeen" in peers else ():
        trials.print_row("pykeen", name, *measured(steps_by_pykeen, data / "kg" / name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("peers", nargs="*", default=["networkit", "scipy", "implicit", "pykeen"])
    parser.add_argument("--sizes", nargs="+", choices=GENERATED, default=["1m", "10m", "30m"])
    compare(**vars(parser.parse_args()))
