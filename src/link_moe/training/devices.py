"""Where a model trains and scores: the device, the precision, and the processes that share the work."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch
from torch import distributed

from link_moe.errors import LinkMoeError, unknown_name

if TYPE_CHECKING:
    from lightning import Trainer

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
        return cls(accelerator, precision or _USUAL_PRECISION[accelerator])

    @property
    def device(self) -> torch.device:
        """Of several GPUs, the first that `CUDA_VISIBLE_DEVICES` lists."""
        return torch.device("cuda:0" if self.accelerator == "cuda" else "cpu")


CPU = Hardware()


@contextmanager
def full_precision() -> Iterator[None]:
    """Whatever Lightning has switched on. bf16 has 8 bits, so that strong links would tie."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


Item = TypeVar("Item")
Result = TypeVar("Result")


class Ranks(NamedTuple):
    """This process is number `own` of `size`. All of them must call the methods that exchange values, in one order."""

    own: int = 0
    size: int = 1

    @classmethod
    def of(cls, trainer: "Trainer | None") -> "Ranks":
        return cls() if trainer is None else cls(trainer.global_rank, trainer.world_size)

    def rows(self, length: int) -> slice:
        """This rank's share. With fewer rows than ranks some are used twice, since a step needs one."""
        return slice(self.own % max(length, 1), None, self.size)

    def gathered(self, value: Item) -> list[Item]:
        """Each rank's value, in their order."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def mapped(self, compute: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`compute` of every item, on every rank, though each item is computed by one."""
        shares = self.gathered([compute(item) for item in items[self.own :: self.size]])
        return [shares[place % self.size][place // self.size] for place in range(len(items))]

    def in_step(self, batches: Iterable[Item]) -> Iterator[Item]:
        """Ends when any rank has no batch left, or the others would wait for its gradients forever."""
        for batch in batches:
            if not all(self.gathered(True)):
                return
            yield batch
        self.gathered(False)

    def require_same(self, digest: Callable[[], str]) -> None:
        digests = self.gathered(digest()) if self.size > 1 else []
        for rank, found in enumerate(digests):
            if found != digests[0]:
                raise LinkMoeError(f"rank {rank} read other data than rank 0; give every machine the same files")


ALONE = Ranks()
