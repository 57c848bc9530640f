"""Self-attention among all the nodes of a graph."""

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, scaled_dot_product_attention


class GlobalAttention(nn.Module):
    """Multi-head attention, [N, H] to [N, H], which never stores an N by N matrix.

    Softmax attention takes time in N^2. `linear` attention takes time in N, since its kernel is
    phi(q) . phi(k) with phi = elu + 1 (Katharopoulos et al. 2020, arXiv:2006.16236).
    """

    def __init__(self, width: int, num_heads: int, linear: bool) -> None:
        super().__init__()
        self.num_heads, self.linear = num_heads, linear
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)

    def forward(self, h: Tensor) -> Tensor:
        query, key, value = self.project(h).view(len(h), 3, 1, self.num_heads, -1).permute(1, 2, 3, 0, 4)
        if self.linear:
            query, key = elu(query) + 1, elu(key) + 1
            total = query @ key.mean(dim=2, keepdim=True).mT
            mixed = query @ (key.mT @ value / len(h)) / total.clamp(min=torch.finfo(h.dtype).tiny)
        else:
            mixed = scaled_dot_product_attention(query, key, value)
        return self.merge(mixed[0].transpose(0, 1).flatten(1))
