import networkx as nx
import pandas as pd
import pytest

import link_moe
from tests.io.support import SHOP
from tests.support import RING, quick
from tests.typed.graphs import company

ODD = {"n00": '<a> & "b"', "n01": "=1+1", "n02": "two\nlines β"}
ODD_RING = [tuple(ODD.get(end, end) for end in row) for row in RING]
RANKER = {"experts": "ranker", "options": {"ranker": {"steps": 5, "most_folds": 1}, "gate": {"max_epochs": 1}}}


@pytest.mark.parametrize(
    ("rows", "names", "flags"),
    [
        (ODD_RING, ["source", "target"], quick("cn")),
        (RING, ["source", "target"], quick("cn") | {"directed": True}),
        (SHOP, ["user", "item"], quick("cn")),
        (company("", people=12), ["head", "relation", "tail"], RANKER | {"relation": "relation"}),
    ],
    ids=["plain", "directed", "two-sided", "typed"],
)
def test_a_graph_file_holds_the_new_links_and_the_known_ones_among_their_nodes(cli, rows, names, flags):
    listed = link_moe.fit(pd.DataFrame(rows, columns=names), out="run", **flags).recommend(per_node=2, top=9)
    is_ordered, is_sided = rows is not ODD_RING, rows is SHOP

    def link(source, target, relation=None):
        return (source, target, relation) if is_ordered else frozenset([source, target])

    new = {link(*row[:-1]): row[-1] for row in listed.filter(["source", "target", "relation", "score"]).to_numpy()}
    sources, targets = (
        set(listed[end]) if is_sided else {*listed.source, *listed.target} for end in ("source", "target")
    )
    known = {link(u, v, *relation) for u, *relation, v in rows if u in sources and v in targets}
    assert known
    for name, read in [("links.graphml", nx.read_graphml), ("links.gexf", nx.read_gexf)]:
        cli("recommend", "run", "--per-node", 2, "--top", 9, "--out", name)
        graph, found = read(name), {"new": {}, "known": {}}
        assert graph.is_directed() == (is_ordered and not is_sided)
        assert len(graph) == len(sources) + is_sided * len(targets)
        for *ends, attributes in graph.edges(data=True):
            ends = [graph.nodes[end] for end in ends]
            labels = [end["label"] for end in sorted(ends, key=lambda end: end.get("bipartite", 0))]
            found[attributes["status"]][link(*labels, attributes.get("relation"))] = attributes.get("score")
        assert found == {"new": new, "known": dict.fromkeys(known)}


def test_what_a_graph_file_cannot_hold_is_refused(refusal, ring_file, tmp_path):
    link_moe.fit([(u, v.replace("n05", "bell\a")) for u, v in RING], out="run", **quick("cn"))
    assert "XML cannot hold the character" in refusal("recommend", "run", "--top", 500, "--out", "a.graphml")
    assert "not written" in refusal("score", "run", "--pairs", ring_file, "--out", "a.graphml")
    assert not list(tmp_path.glob("*.graphml*"))
