import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import link_moe
from link_moe.io.sources import load_split
from link_moe.tasks.ranking import Role
from tests.serving.support import unordered
from tests.support import as_set, quick

GRAPH = nx.planted_partition_graph(6, 20, 0.55, 0.01, seed=0)
SIGNED = pd.DataFrame(GRAPH.edges, columns=["source", "target"]).astype(str)
# Everyone meets the crooks as often as the others, and mostly distrusts them.
_meets_crook = (SIGNED.astype(int) % 10 == 0).any(axis=1)
SIGNED["sign"] = np.where(_meets_crook & (np.random.default_rng(0).random(len(SIGNED)) < 0.7), -1, 1)
LINKS, DENIED = (SIGNED[SIGNED.sign == sign].drop(columns="sign") for sign in (1, -1))


@pytest.fixture(scope="module")
def mixture():
    return link_moe.fit(SIGNED, **quick("ranker", "cn"))


def test_non_links_are_split_and_no_held_out_one_trains():
    split = load_split(SIGNED)
    parts = [
        as_set(split.graph.denied.links),
        *(as_set(split.sets[f"{part}_non_links"].pairs) for part in ("valid", "test")),
    ]
    assert sum(map(len, parts)) == len(set.union(*parts)) == len(DENIED)
    assert [len(part) / len(DENIED) for part in parts] == pytest.approx([0.85, 0.05, 0.1], abs=0.02)


def test_they_are_never_listed_however_they_are_given(mixture):
    apart = link_moe.fit(LINKS, non_links=DENIED, **quick("ranker", "cn"))
    listed = mixture.recommend(top=10_000)
    pd.testing.assert_frame_equal(apart.recommend(top=10_000), listed)
    assert len(listed) == 120 * 119 // 2 - len(SIGNED)
    assert not set(unordered(DENIED)) & set(
        unordered(pd.concat([listed, mixture.recommend(for_nodes="0", per_node=200)]))
    )


def test_an_update_brings_non_links_too():
    mixture = link_moe.fit(SIGNED, **quick("cn"))
    top = mixture.recommend(top=2)[["source", "target"]]
    assert not set(unordered(mixture.add(top.assign(sign=[1, -1])).recommend())) & set(unordered(top))
    link, denied = (mixture.explain(*pair) for pair in top.to_numpy())
    assert (link.is_known, denied.is_known, denied.probability) == (True, False, 0)
    assert "known not to be a link" in str(denied)


def test_their_figure_is_the_auroc_of_held_out_links_against_them(tmp_path, cli):
    """A run on a split folder scores on the training graph, as its figures do."""
    SIGNED.to_csv("signed.csv", index=False)
    cli("split", "signed.csv", "--out", "split")
    mixture, split = link_moe.fit("split", **quick("ranker", "cn")), load_split("split")
    links, denied = split.sets["test"].part(Role.POSITIVE), split.sets["test_non_links"].pairs
    scores = mixture.score(split.nodes.ids[np.vstack([links.array(), denied.array()])]).score
    found = mixture.metrics["test"]["mixture"]["non_link_auroc"]
    assert found == pytest.approx(roc_auc_score(np.arange(len(scores)) < len(links), scores))
    assert found > 0.85
