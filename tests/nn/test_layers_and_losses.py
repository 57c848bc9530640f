import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.metrics import log_loss
from torch.nn import functional as F

from link_moe.graph.features import SparseMatrix
from link_moe.nn.layers import Dropout, FeatureLinear, Standardise
from link_moe.nn.losses import binary_cross_entropy, even_odds_offset, own_softmax_ranking


@pytest.mark.parametrize("share", [0.1, 0.7])
def test_dropout_drops_its_share_everywhere_and_keeps_the_mean(share):
    dropped = Dropout(share)(torch.ones(40_001, 4))
    torch.testing.assert_close((dropped == 0).float().mean(dim=0), torch.full([4], share), atol=0.01, rtol=0)
    assert dropped.max().item() == pytest.approx(1 / (1 - share))
    assert Dropout(share).eval()(torch.ones(9)).tolist() == [1] * 9


def test_standardising_weighs_classes_equally_and_spares_constant_columns():
    layer = Standardise(3)
    layer.fit(torch.tensor([[4, 0, 0.1]]), torch.tensor([[0, 0, 0.1]] * 99))
    torch.testing.assert_close(layer(torch.tensor([[4, 1, 1.1]])), torch.ones(1, 3))


def test_the_ranking_loss_is_a_softmax_of_each_link_against_the_negatives():
    positive, negative = torch.randn(5), torch.randn(30)
    table = torch.cat([positive[:, None], negative.expand(5, 30)], dim=1)
    expected = F.cross_entropy(table, torch.zeros(5, dtype=torch.long))
    torch.testing.assert_close(own_softmax_ranking(positive, table[:, 1:], torch.ones(5, 30)), expected)


def test_cross_entropy_is_balanced():
    positive, negative = torch.randn(5), torch.randn(30)
    labels, weights = [1] * 5 + [0] * 30, [1 / 5] * 5 + [1 / 30] * 30
    expected = 2 * log_loss(labels, torch.cat([positive, negative]).sigmoid().numpy(), sample_weight=weights)
    assert binary_cross_entropy(positive, negative).item() == pytest.approx(expected, rel=1e-5)


def test_a_weight_counts_as_repeats():
    positive, negative, weight = torch.randn(5), torch.randn(3), torch.tensor([1, 4, 2])
    repeated, weight = negative.repeat_interleave(weight), weight.float()
    torch.testing.assert_close(
        own_softmax_ranking(positive, negative, weight), own_softmax_ranking(positive, repeated, torch.ones(7))
    )
    torch.testing.assert_close(
        binary_cross_entropy(positive, negative, weight), binary_cross_entropy(positive, repeated)
    )


def test_the_offset_recovers_true_log_odds():
    # Between N(1, 1) and N(-1, 1), the log-odds at x are 2x.
    rng = np.random.default_rng(0)
    positive, negative = (torch.tensor(2 * rng.normal(mean, size=size) + 7) for mean, size in ((1, 5000), (-1, 50_000)))
    assert even_odds_offset(positive, negative) == pytest.approx(-7, abs=0.05)


@pytest.mark.parametrize("share", [0.2, 0.7, 1.0])
def test_dropout_on_sparse_features_matches_the_dense_product_and_its_gradient(share):
    matrix = sparse.random_array((30, 20), density=0.2, random_state=0, format="csr", dtype=np.float32)
    layer, upstream = FeatureLinear(20, 4, share, bias=False), torch.randn(30, 4)
    torch.manual_seed(0)
    found = layer(SparseMatrix.from_scipy(matrix, torch.device("cpu")))
    torch.manual_seed(0)
    matrix.data = layer.dropout(torch.tensor(matrix.data)).numpy()
    expected = torch.tensor(matrix.toarray()) @ layer.weight
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(out, layer.weight, upstream) for out in (found, expected)))
