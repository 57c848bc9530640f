"""A stand-in for a GPU: tensors that say they are on another device, and keep CUDA's rules, but compute on the CPU.

It refuses to mix devices, and notes each operation for which the host would wait for a GPU.
It says nothing about CUDA's kernels or their speed.
"""

import traceback
from contextlib import contextmanager
from functools import partial
from importlib import import_module

import numpy as np
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils._python_dispatch import TorchDispatchMode

from link_moe.training import trainer as training
from link_moe.training.devices import Hardware

DEVICE = torch.device("meta")
_COPIES = {"_to_copy", "copy_"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # which take their indices from the host too
_SHAPED_BY_VALUES = {"nonzero", "masked_select", "_unique2", "unique_dim", "unique_consecutive", "bincount"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        raise RuntimeError(f"{operator} was called after the pretend device was put away")

    def __getitem__(self, index):
        return super().__getitem__(_as_tensors(index))

    def __setitem__(self, index, value):
        super().__setitem__(_as_tensors(index), value)

    def __format__(self, form):
        return format(self.cpu(), form)

    def tolist(self):
        return self.cpu().tolist()


class Device(TorchDispatchMode):
    """`waits` names each operation that would block, and the line of link-moe that asked for it."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name, there, here = kwargs or {}, operator.overloadpacket.__name__, {}, []

        def held(value):
            if isinstance(value, OnDevice):
                there[id(value.held)] = value
                return value.held
            if isinstance(value, torch.Tensor):
                here.append(value)
            return value

        plain, options = _mapped(held, args), {key: _mapped(held, value) for key, value in kwargs.items()}
        goes_there = bool(there) if kwargs.get("device") is None else kwargs["device"] == DEVICE
        if not (there or goes_there):
            return operator(*args, **kwargs)
        if name == "copy_":
            goes_there = isinstance(args[0], OnDevice)
        from_host = any(each.ndim for each in here)
        if name in _INDEXING and not isinstance(args[0], OnDevice):
            raise RuntimeError(f"{operator} has its indices on the device, and its values on the host")
        if from_host and name not in _COPIES | _INDEXING and not name.startswith("new_") and "_like" not in name:
            raise RuntimeError(f"{operator} got tensors on two devices")
        result = operator(*plain, **options | ({"device": "cpu"} if options.get("device") else {}))
        if name in _COPIES:
            non_blocking = kwargs.get("non_blocking") or (name == "copy_" and any(args[2:]))
            waits = not goes_there or (here and not non_blocking)
        elif name in _INDEXING:
            waits = from_host or any(each is not None and each.dtype == torch.bool for each in args[1])
        else:
            unsized = name == "repeat_interleave" and kwargs.get("output_size") is None
            waits = unsized or name in _SHAPED_BY_VALUES or isinstance(result, bool | int | float)
        if waits:
            own = [frame for frame in traceback.extract_stack(limit=30) if "link_moe" in frame.filename]
            self.waits.append(f"{name} in {own[-1].filename}:{own[-1].lineno}" if own else name)

        def placed(value):
            if not (goes_there and isinstance(value, torch.Tensor)):
                return value
            return there[id(value)] if id(value) in there else OnDevice(value)

        return _mapped(placed, result)


@contextmanager
def pretend_gpu():
    """Meanwhile `accelerator="cuda"` means the pretend device, in full precision."""
    with pytest.MonkeyPatch.context() as patch, Device() as device:
        patch.setattr(Hardware, "chosen", classmethod(lambda cls, accelerator, precision=None: cls(accelerator)))
        patch.setattr(Hardware, "device", property(lambda self: DEVICE if self.accelerator == "cuda" else _HOST))
        patch.setattr(training, "Trainer", _trainer)
        patch.setattr(import_module("torch.optim.adam"), "_device_dtype_check_for_fused", lambda parameter: None)
        for name in ("tensor", "as_tensor"):  # for this device they would drop the values before any operator runs
            patch.setattr(torch, name, partial(_made_on_host, getattr(torch, name)))
        yield device


_HOST = torch.device("cpu")


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def _trainer(accelerator, **options):
    if accelerator == "cuda":
        return Trainer(strategy=SingleDeviceStrategy(DEVICE, _Accelerator()), **options)
    return Trainer(accelerator=accelerator, **options)


def _made_on_host(make, *args, device=None, **kwargs):
    return make(*args, **kwargs) if device is None else make(*args, **kwargs).to(device)


def _mapped(change, value):
    return type(value)(_mapped(change, each) for each in value) if type(value) in (list, tuple) else change(value)


def _as_tensors(index):
    if isinstance(index, tuple):
        return tuple(map(_as_tensors, index))
    return torch.as_tensor(index) if isinstance(index, list | np.ndarray) else index
