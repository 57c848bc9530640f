"""Whether a fingerprint predicts which experts help, on the given datasets and on generated graphs.

    python benchmarks/fingerprints.py DATA [DATA ...] [--out runs/profile]

`mlp` reads only features, and `katz` only structure. What one adds is the test expected MRR of their blend, whose
weight is chosen on validation, less that of the other alone. The seed is 0. What `--out` holds is not run again.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.stats import spearmanr

from link_moe import LinkDataModule
from link_moe.analysis.fingerprints import measure
from link_moe.digests import derived_seed
from link_moe.experts.registry import expert_class
from link_moe.files import read_json, write_json
from link_moe.io.sources import load_split
from link_moe.progress import logged_progress
from link_moe.run.storage import kept
from link_moe.tasks.metrics import evaluate
from link_moe.tasks.split import Split
from link_moe.training.trainer import train

TRAITS, ACQUAINTANCES, TEAM_SIZE, DEGREE = 16, 50, 6, 6


def mixed_graph(by_features: float, noise: float, nodes: int = 1000) -> tuple[sparse.coo_array, np.ndarray]:
    """An adjacency matrix, and features that show each node's random traits through Gaussian noise.

    The share `by_features` of the links joins a node to the most alike of 50 random others. The rest form cliques
    that ignore the traits.
    """
    rng, links = np.random.default_rng(0), nodes * DEGREE // 2
    traits = rng.standard_normal((nodes, TRAITS))
    first = rng.integers(nodes, size=round(links * by_features))
    met = (first[:, None] + rng.integers(1, nodes, size=(len(first), ACQUAINTANCES))) % nodes
    second = met[np.arange(len(met)), np.einsum("pf,pmf->pm", traits[first], traits[met]).argmax(axis=1)]
    places = np.triu_indices(TEAM_SIZE, 1)
    teams = rng.integers(nodes, size=((links - len(first)) // len(places[0]), TEAM_SIZE))
    ends = np.hstack([np.stack([first, second]), np.stack([teams[:, each].ravel() for each in places])])
    adjacency = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (nodes, nodes))
    return (adjacency + adjacency.T).tocoo(), traits + noise * rng.standard_normal(traits.shape)


def expert_figures(split: Split) -> dict[str, float]:
    sets, data = {part: split.sets[part] for part in ("valid", "test")}, LinkDataModule._of(split)
    scores = {}
    for name in ("mlp", "katz"):
        expert = train(expert_class(name), data, derived_seed(0, name), lambda: None)
        found = {part: expert.score(pairs.graph, pairs.pairs).double() for part, pairs in sets.items()}
        scores[name] = {part: values / found["valid"].std() for part, values in found.items()}

    def blended(part: str, weight: float) -> float:
        blend = weight * scores["mlp"][part] + (1 - weight) * scores["katz"][part]
        return 100 * evaluate(sets[part], blend)["expected_mrr"]

    best = max(np.linspace(0, 1, 21).tolist(), key=partial(blended, "valid"))
    return {"mlp": blended("test", 1), "katz": blended("test", 0), "blend": blended("test", best)}


def measured(split: Split, cache: Path) -> dict[str, float]:
    effect = measure([(0, split)], logged_progress, cache).set_index("perturbation").effect
    file = cache / f"experts-{split.sets['test'].digest[:24]}.json"
    experts = kept(file, read_json, write_json, partial(expert_figures, split))
    return {"NoNodeFtrs": effect["NoNodeFtrs"], "NoEdges": effect["NoEdges"], **experts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--out", type=Path, default=Path("runs/profile"))
    given = parser.parse_args()
    torch.set_num_threads(1)

    splits = {Path(source).name: load_split(source) for source in given.data}
    for noise, share in product((0, 1), (0, 0.25, 0.5, 0.75, 1)):
        splits[f"{share:.0%} by features, noise {noise}"] = load_split(*mixed_graph(share, noise))
    table = pd.DataFrame({name: measured(split, given.out / "cache") for name, split in splits.items()}).T
    print(table.round(3).to_string(), end="\n\n")

    claims = {
        "loss under NoNodeFtrs, and what mlp adds": (-table.NoNodeFtrs, table.blend - table.katz),
        "loss under NoEdges, and what katz adds": (-table.NoEdges, table.blend - table.mlp),
        "their difference, and mlp's lead over katz": (table.NoEdges - table.NoNodeFtrs, table.mlp - table.katz),
    }
    parts = {"all": slice(None), "given": slice(len(given.data)), "generated": slice(len(given.data), None)}
    for claim, (predicted, seen) in claims.items():
        found = {part: spearmanr(predicted.iloc[rows], seen.iloc[rows]).statistic for part, rows in parts.items()}
        print(f"Spearman, {claim}: " + ", ".join(f"{part} {value:.2f}" for part, value in found.items()))
    right = (table.NoEdges > table.NoNodeFtrs) == (table.mlp > table.katz)
    print(f"The larger loss names the better expert on {right.sum()} of {len(table)}; not on {[*table.index[~right]]}")


if __name__ == "__main__":
    main()
