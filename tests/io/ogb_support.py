"""Small datasets in the layouts of OGB's."""

import networkx as nx
import numpy as np
import pandas as pd
import torch

NODES = 60
SPLITS = {"ddi": "target", "collab": "time", "ppa": "throughput", "citation2": "time"}


def write_ogb_folder(folder, name):
    """Returns the arrays of each part. As in the real collab, pairs recur and a negative may be a link or a loop."""
    rng, reference = np.random.default_rng(0), nx.planted_partition_graph(4, NODES // 4, 0.6, 0.02, 0)
    links = rng.permuted(rng.permutation(np.array(reference.edges)), axis=1)
    non_links = rng.permutation(np.array(list(nx.non_edges(reference))))
    edges = {"train": links[40:], "valid": links[:20], "test": links[20:40]}
    parts = {part: {"edge": rows} for part, rows in edges.items()}
    parts["valid"]["edge_neg"], parts["test"]["edge_neg"] = non_links[:120], non_links[120:240]
    raw = {"num-node-list": [NODES]}
    if name == "collab":
        again = {"train": links[40:55, ::-1], "valid": links[60:66], "test": links[[0, 1, 70, 71, 72]]}
        for (part, arrays), year in zip(parts.items(), (2017, 2018, 2019), strict=True):
            arrays["edge"] = np.concatenate([edges[part], again[part]])
            arrays["weight"], arrays["year"] = (
                rng.integers(1, 4, len(arrays["edge"])),
                np.full(len(arrays["edge"]), year),
            )
        parts["train"]["year"][:-35] = rng.integers(2010, 2017, len(parts["train"]["year"]) - 35)
        parts["test"]["edge_neg"] = np.concatenate([non_links[120:240], links[80:81], [[3, 3]]])
        raw |= {"edge_weight": parts["train"]["weight"], "edge_year": parts["train"]["year"]}
    raw |= {"edge": parts["train"]["edge"], "num-edge-list": [len(parts["train"]["edge"])]}
    if name == "citation2":
        parts = {part: {"source_node": rows[:, 0], "target_node": rows[:, 1]} for part, rows in edges.items()}
        for part in ("valid", "test"):
            parts[part]["target_node_neg"] = rng.integers(NODES, size=(20, 1000 if part == "test" else 5))
        raw["node_year"] = rng.integers(2000, 2020, NODES)
    if name != "ddi":
        raw["node-feat"] = np.eye(4, dtype=int).repeat(NODES // 4, axis=0) if name == "ppa" else rng.random((NODES, 4))
    (folder / "raw").mkdir(parents=True)
    (folder / "RELEASE_v1.txt").touch()
    for file, rows in raw.items():
        pd.DataFrame(rows).to_csv(folder / "raw" / f"{file}.csv.gz", header=False, index=False)
    (folder / "split" / SPLITS[name]).mkdir(parents=True)
    for part, arrays in parts.items():
        torch.save(arrays, folder / "split" / SPLITS[name] / f"{part}.pt")
    return parts
