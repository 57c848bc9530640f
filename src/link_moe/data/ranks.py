"""The processes that share one training or one scoring."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from lightning import Trainer
from torch import distributed

from link_moe.errors import LinkMoeError

Item = TypeVar("Item")
Result = TypeVar("Result")


class Ranks(NamedTuple):
    """This process is number `own` of `size`. All of them must call the methods that exchange values, in one order."""

    own: int = 0
    size: int = 1

    @classmethod
    def of(cls, trainer: Trainer | None) -> "Ranks":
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
