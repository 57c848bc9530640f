import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.stats import rankdata
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import StandardScaler, normalize

from link_moe.heuristics.scores import COLUMNS, Heuristics
from link_moe.heuristics.similarity import column_weights, topic_basis, weighted
from link_moe.io.sources import load_split
from link_moe.kernels.walks import katz
from link_moe.tasks.metrics import MRR, HitsAtK
from link_moe.tasks.ranking import Role
from tests.support import all_pairs, awkward_graph, graph_of, shared

PAPER = {
    "cora": [20.99, 31.87, 30.79, 12.45, 27.40],
    "citeseer": [28.34, 29.37, 27.61, 31.82, 38.16],
    "pubmed": [14.02, 16.66, 15.63, 7.15, 21.44],
}
WORDS = sparse.random_array((40, 30), density=0.15, random_state=0, format="csr", dtype=np.float32)


def on_test_pairs(metric, split, name):
    parts = (split.sets["test"].part(role) for role in (Role.POSITIVE, Role.NEGATIVE))
    return 100 * metric.of(*(torch.tensor(getattr(Heuristics(split.graph, part), name)()) for part in parts)).item()


@pytest.mark.parametrize("dataset", PAPER)
def test_the_papers_test_mrr(dataset):
    split = load_split(shared(f"data/{dataset}"))
    for name, expected in zip(("cn", "aa", "ra", "sp", "katz"), PAPER[dataset], strict=True):
        assert on_test_pairs(MRR(), split, name) == pytest.approx(expected, abs=0.1 if name == "katz" else 0.01)


def test_the_published_hits_on_ogbl_ddi():
    split = load_split(shared("data/ogbl_ddi"))
    found = [on_test_pairs(HitsAtK(20), split, name) for name in ("cn", "aa", "ra")]
    assert found == pytest.approx([17.73, 18.61, 6.23], abs=0.01)


def test_the_table_is_finite_symmetric_and_keeps_katzs_order():
    reference, _ = awkward_graph(0)
    graph, pairs = graph_of(reference.edges, x=WORDS), all_pairs(40)
    table = Heuristics(graph, pairs).table()
    assert np.isfinite(table).all()
    np.testing.assert_array_equal(table.reshape(40, 40, -1), table.reshape(40, 40, -1).transpose(1, 0, 2))
    np.testing.assert_array_equal(rankdata(table[:, COLUMNS.index("katz")]), rankdata(katz(graph, pairs, 6)))
    np.testing.assert_allclose(table[:, COLUMNS.index("cosine")], cosine_similarity(WORDS).ravel(), atol=1e-6)


def test_sparse_features_get_tf_idf_and_dense_ones_z_scores():
    expected = TfidfTransformer().fit_transform(WORDS).toarray()
    np.testing.assert_allclose(weighted(WORDS, *column_weights(WORDS)).toarray(), expected, atol=1e-6)
    dense = np.random.default_rng(0).normal([0, 1000, 5], [1, 300, 0], (40, 3)).astype(np.float32)
    expected = normalize(StandardScaler().fit_transform(dense))
    np.testing.assert_allclose(weighted(dense, *column_weights(dense)), expected, atol=1e-5)


def test_the_topics_span_the_top_singular_vectors():
    rng = np.random.default_rng(0)
    words = (rng.normal(size=(50, 3)) @ rng.normal(size=(3, 20)) + rng.normal(0, 0.1, (50, 20))).astype(np.float32)
    top, basis = np.linalg.svd(words)[2][:3], topic_basis(words, 3)
    np.testing.assert_allclose(basis @ basis.T, top.T @ top, atol=1e-4)
