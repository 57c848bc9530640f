from functools import partial

import numpy as np
import pytest
import torch

from link_moe import GateModule, Pairs
from link_moe.gate import inputs as gate_inputs
from link_moe.gate.data import GateData
from link_moe.gate.inputs import GateInputs
from link_moe.graph.features import Features, SparseMatrix
from link_moe.nn.layers import one_at_a_time
from link_moe.training.trainer import train
from tests.gate.support import planted


@pytest.mark.parametrize(("width", "filled"), [(200, 1), (4000, 0.2)])
def test_wide_products_are_made_in_bounded_pieces_and_never_kept(monkeypatch, width, filled):
    rng = np.random.default_rng(0)
    x = (rng.random((50, width)) * (rng.random((50, width)) < filled)).astype(np.float32)
    sets, features = {"valid": planted("valid", 40, 10, 0), "gate": planted("gate", 0, 300, 1)}, Features(x)
    for each in sets.values():
        each.inputs.features, each.inputs.pairs = (
            features,
            Pairs.from_array(rng.integers(50, size=(len(each.inputs), 2))),
        )
    valid, data = sets["valid"].inputs, GateData(["a", "b"], sets, None)
    source, target = valid.pairs.ends()
    np.testing.assert_allclose((valid.feature_products @ torch.eye(width, 9)), (x[source] * x[target])[:, :9])
    fit = partial(train, partial(GateModule, max_epochs=3, feature_shrinkage=0), data, 0, lambda: None)
    whole, sizes, products = fit().score(valid), [], GateInputs.feature_products.fget

    def noted(self):
        found = products(self)
        sizes.append((found.values if isinstance(found, SparseMatrix) else found).numel())
        return found

    monkeypatch.setattr(gate_inputs, "_VALUES_PER_CHUNK", 30_000)
    monkeypatch.setattr(GateInputs, "feature_products", property(noted))
    torch.testing.assert_close(fit().score(valid), whole, rtol=1e-3, atol=1e-3)
    assert 0 < max(sizes) <= 30_000
    assert not any(inputs._kept for batch in data.batches for inputs in batch[:2])


def test_pieces_are_computed_again_with_the_same_dropout():
    values = torch.ones(2, 50, requires_grad=True)
    pieces = [lambda row=row: torch.nn.functional.dropout(values[row]) for row in range(2)]
    kept = one_at_a_time(pieces, values.device)
    kept.sum().backward()
    assert torch.equal(values.grad.flatten(), kept)
