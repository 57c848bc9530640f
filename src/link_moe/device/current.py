"""The device that kernels hand their large batches to, and the arrays that stay there."""

import logging
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from link_moe.errors import LinkMoeError

log = logging.getLogger(__name__)

Result = TypeVar("Result")
_BYTES_PER_CELL, _CELLS_PER_ENTRY = 64, 8  # a table of two doubles a cell then takes a quarter of the free memory
_FEWEST_CELLS, _USUAL_CELLS = 2**10, 2**22


@dataclass(eq=False)
class Device:
    """`cells` bounds a table, and with it a batch. Fewer than `least` items stay on the host, which starts sooner."""

    where: torch.device
    cells: int = _USUAL_CELLS
    least: int = 2048
    _resident: dict[int, Tensor] = field(default_factory=dict)

    @property
    def entries(self) -> int:
        """How many links are followed at once."""
        return max(self.cells // _CELLS_PER_ENTRY, 1)

    def sent(self, array: np.ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(array), device=self.where)

    def kept(self, array: np.ndarray) -> Tensor:
        """Of an array that no longer changes. The copy lasts as long as the array."""
        if (key := id(array)) not in self._resident:
            self._resident[key] = self.sent(array)
            weakref.finalize(array, self._resident.pop, key, None)
        return self._resident[key]

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.where)

    def numbers(self, count: int) -> Tensor:
        return torch.arange(count, device=self.where)

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work(self, *arguments)`, in batches that are halved until they fit."""
        while True:
            try:
                with torch.autocast("cuda", enabled=False):
                    return work(self, *arguments)
            except torch.OutOfMemoryError as error:
                if self.cells <= _FEWEST_CELLS:
                    raise out_of_memory("the graph") from error
            self.cells //= 2
            self._resident.clear()
            log.info("the GPU's memory ran out, so the batches are halved")


def out_of_memory(what: str) -> LinkMoeError:
    return LinkMoeError(f"{what} does not fit in the GPU's memory, even in small batches; give --accelerator cpu")


_current: ContextVar[Device | None] = ContextVar("device", default=None)


@cache
def _device_at(where: torch.device) -> Device:
    free = torch.cuda.mem_get_info(where)[0] if where.type == "cuda" else 0
    return Device(where, free // _BYTES_PER_CELL or _USUAL_CELLS)


@contextmanager
def computing_on(device: torch.device | Device) -> Iterator[None]:
    """The kernels that this thread calls meanwhile. With torch's CPU, they do their own work."""
    found = device if isinstance(device, Device) else None if device.type == "cpu" else _device_at(device)
    token = _current.set(found)
    try:
        yield
    finally:
        _current.reset(token)


def device_for(size: int) -> Device | None:
    """The one that takes a batch of so many items, if any does."""
    device = _current.get()
    return device if device is not None and size >= device.least else None


def placed(array: np.ndarray) -> Tensor:
    """For dense algebra that is written in torch: on the device if there is one, and else the array's own memory."""
    device = device_for(array.size)
    return torch.from_numpy(array) if device is None else device.sent(array)
