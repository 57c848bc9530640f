"""Where a model trains and scores: the device and the precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from link_moe.errors import LinkMoeError, unknown_name

_USUAL_PRECISION = {"cpu": "32-true", "cuda": "bf16-mixed"}


@dataclass(frozen=True)
class Hardware:
    """In Lightning's words. Scores are computed in full precision, whatever training uses."""

    accelerator: str = "cpu"
    precision: Any = "32-true"

    @classmethod
    def chosen(cls, accelerator: str, precision: str | None = None) -> "Hardware":
        if accelerator == "auto":
            accelerator = "cuda" if torch.cuda.is_available() else "cpu"
        if accelerator not in _USUAL_PRECISION:
            raise unknown_name("accelerator", str(accelerator), [*_USUAL_PRECISION, "auto"])
        if precision not in (None, *_USUAL_PRECISION.values()):
            raise unknown_name("precision", str(precision), _USUAL_PRECISION.values())
        if accelerator == "cuda" and not torch.cuda.is_available():
            raise LinkMoeError(
                f"the accelerator is cuda, but torch {torch.__version__} finds no GPU; choose cpu or auto"
            )
        has_bf16 = accelerator == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return cls(accelerator, precision or _USUAL_PRECISION["cuda" if has_bf16 else "cpu"])

    @property
    def device(self) -> torch.device:
        """Of several GPUs, the first that `CUDA_VISIBLE_DEVICES` lists, or this process's own in a job of several."""
        return torch.device("cuda", torch.cuda.current_device()) if self.accelerator == "cuda" else torch.device("cpu")


CPU = Hardware()


@contextmanager
def full_precision() -> Iterator[None]:
    """Whatever Lightning has switched on. bf16 has 8 bits, so that strong links would tie."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield
