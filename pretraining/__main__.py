"""Train the network that ships with link-moe.

    python -m pretraining CORPUS [--out FILE] [--seed N]

It reads the graphs that `graphs.txt` names from the folder CORPUS. A seed and a thread count fix the weights.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import softplus

from link_moe.arrays import write_arrays
from link_moe.digests import derived_seed
from link_moe.experts.ranker_methods import Examples, LinkMethod, Settings
from link_moe.experts.shipped import BLOCKS, COLUMNS, WEIGHTS, context_of, odds_for
from link_moe.graph import Graph
from link_moe.heuristics.pair_features import PairFeatures
from link_moe.nn.adaptive import AdaptiveNetwork, Context
from pretraining.variants import linked, variants_of

NAMES = Path(__file__).with_name("graphs.txt").read_text(encoding="utf-8").split()
_GRAPHS, _LINKS, _NON_LINKS = 12, 48, 208  # in a step


class Episode(NamedTuple):
    """A graph, and for each of a few folds its hidden links and some non-links, described without that fold."""

    graph: Graph
    folds: list[Examples]
    share: float  # of the steps


def episodes_of(graph: Graph, variants: int, rng: np.random.Generator) -> Iterator[Episode]:
    for variant in variants_of(graph, variants, rng):
        hidden = variant.num_links // 10
        folds = int(np.clip(600 // hidden, 2, 4))
        settings = Settings(None, None, None, folds * int(np.clip(10 * hidden, 1500, 6000)), 1, 1)
        method = LinkMethod(variant.shape, settings, {"folds": folds, "links_per_fold": 1500})
        features = PairFeatures([kind.for_shape(variant.shape) for kind in BLOCKS])
        share = min(hidden, 300) ** 0.5 * (1 + (variant is graph))
        yield Episode(variant, list(method.examples(variant, features, rng)), share)


def trained(episodes: list[Episode], steps: int, seed: int) -> AdaptiveNetwork:
    """The network learns each fold from the context of another, as it will meet a graph's missing links."""
    torch.manual_seed(seed)
    rng, network = np.random.default_rng(seed), AdaptiveNetwork(len(COLUMNS))
    network.standardise.fit(*(torch.cat([each.folds[0][part][:100] for each in episodes]) for part in (0, 1)))
    contexts = [[context_of(network, each.graph, *fold[:2]) for fold in each.folds] for each in episodes]
    all_odds, shares = torch.tensor([odds_for(each.graph) for each in episodes]), np.array([e.share for e in episodes])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.006, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        chosen, rows, weights, given = rng.choice(len(episodes), _GRAPHS, p=shares / shares.sum()), [], [], []
        for place in chosen:
            learned, other = rng.permutation(len(contexts[place]))[:2]
            links, non_links, weight, _ = episodes[place].folds[learned]
            drawn = torch.randint(len(non_links), (_NON_LINKS,))
            rows.append(torch.cat([links[torch.randint(len(links), (_LINKS,))], non_links[drawn]]))
            weights.append(weight[drawn])
            given.append(contexts[place][other])
        context, odds = Context(*map(torch.stack, zip(*given, strict=True))), all_odds[chosen, None, None]
        logits = network(network.standard(torch.stack(rows)), context) - odds.log()
        false = odds * torch.stack(weights)[:, None] * softplus(logits[..., _LINKS:])
        optimiser.zero_grad()
        (softplus(-logits[..., :_LINKS]).mean() + false.mean()).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return network.eval()


def main(
    corpus: Path, out: Path, seed: int = 0, steps: int = 6000, variants: int = 8, names: list[str] = NAMES
) -> None:
    episodes = []
    for name in names:
        graph = linked(np.loadtxt(corpus / f"{name}.txt.gz", dtype=str).T)
        episodes += episodes_of(graph, variants, np.random.default_rng(derived_seed(seed, name)))
        print(f"{name}: {len(episodes)} graphs and samples so far", flush=True)
    write_arrays(out, {name: values.numpy() for name, values in trained(episodes, steps, seed).state_dict().items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
