"""Damaged and random input ends in a graph or in a refusal of one line. `LINK_MOE_FUZZ` sets the number of tries."""

import json
import os
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from link_moe import LinkMoeError
from link_moe.graph.nodes import NodeIds
from link_moe.io.features import FeatureSource
from link_moe.io.readers import read_pairs
from link_moe.tasks.dataset import graph_and_non_links
from tests.io.support import dataset_of

TRIES = int(os.environ.get("LINK_MOE_FUZZ", 60))
NETWORK = nx.DiGraph([("a", "b", {"weight": -1, "kind": "x"}), ("b", "c", {"weight": 2, "kind": "y"})])
NODES = 'id,x,day,team\na,"1,5",01/13/2024,red\nb,$2,2024-02-03,red\nc,,,blue\n'
SAMPLES = {
    "header.csv": 'Links\n\nsource,target,label,time\na,b,1,2024-01-02\n# note\nb,"c d",0,13/01/2024\n',
    "numbers.txt": "% asym weighted\n1 2 1 978300760\n2 3 -1 978300761\n3 1 2 978300762\n",
    "words.tsv": "Speaker\tListener\nAnn\tBo\nBo\tCy\n#tag\tAnn\n",
    "attributes.txt": "\n".join(nx.generate_edgelist(NETWORK)),
    "matrix.csv": ",a,b,c\na,0,1,0\nb,1,0,1\nc,0,1,0\n",
    "a.adjlist": "# lists\na b c\nb c\nc\n",
    "a.sif": "a pp b c\nb pd c\nd\n",
    "a.net": '*Vertices 3 1\n1 "a"\n2 "b"\n3 "c"\n*Arcs\n1 2 1\n*Edgeslist\n1 2 3\n',
    "a.mtx": "%%MatrixMarket matrix coordinate real general\n3 3 2\n1 2 1\n3 1 -1\n",
    "a.graphml": "\n".join(nx.generate_graphml(NETWORK)),
    "a.gexf": "\n".join(nx.generate_gexf(NETWORK)),
    "a.json": json.dumps(nx.node_link_data(NETWORK)),
    "a.jsonl": '{"source": "a", "target": "b", "label": 1}\n{"source": 1, "target": "c", "label": 0}\n',
    "a.ttl": '@prefix : <x:> .\n:a :r :b, [ :r "c" ] .\n',
    "nodes.csv": NODES,
}
PIECES = [
    *'\n\n\r\t ,,;|"#%-.:{}[]01239\0é²',
    "::",
    '""',
    "nan",
    "inf",
    "1e999",
    "source",
    "id",
    "null",
    "9" * 30,
    "\n\n",
]
FLAGS = [
    *({}, {}, {}, {"header": True}, {"header": False}, {"directed": True}, {"bipartite": True}, {"bipartite": False}),
    *({"time": 3}, {"time": 4}, {"time": "weight"}, {"relation": 2}, {"relation": "kind"}, {"label": 3}, {"source": 2}),
    *({"format": "matrix"}, {"format": "adjlist"}, {"separator": " "}, {"separator": "::"}),
]


def damaged(text, rng):
    for _ in range(rng.integers(1, 5)):
        start, piece = rng.integers(len(text) + 1), PIECES[rng.integers(len(PIECES))] * (rng.random() < 0.7)
        text = text[:start] + piece + text[start + rng.choice([0, 0, 1, 3, 12, len(text)]) :]
    return text


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.slow
def test_a_damaged_file_gives_a_graph_or_one_line(name):
    rng, nodes = np.random.default_rng(list(name.encode())), NodeIds(["a", "b", "c"])
    Path("first.csv").write_text(NODES.replace('"1,5"', "1"))
    encoder = FeatureSource("first.csv").read().encoder
    for _ in range(TRIES):
        text, flags = damaged(SAMPLES[name], rng), FLAGS[rng.integers(len(FLAGS))]
        Path(name).write_text(text, encoding="utf-8", newline="")
        readers = [lambda flags=flags: graph_and_non_links(dataset_of(name, **flags)), lambda: read_pairs(name, nodes)]
        if name.endswith(".csv"):
            readers += [lambda each=each: FeatureSource(name, encoder=each).read(nodes.ids) for each in (None, encoder)]
        for read in readers:
            try:
                read()
                message = ""
            except LinkMoeError as error:
                message = str(error)
            except Exception as error:
                error.add_note(f"{text!r} with {flags}")
                raise
            assert "\n" not in message, text
