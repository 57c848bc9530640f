"""The processes that share one job, and how they deal out work."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor, distributed

from link_moe.errors import LinkMoeError, LostProcessError
from link_moe.progress import portions

if TYPE_CHECKING:
    from lightning import Trainer


Item = TypeVar("Item")
Result = TypeVar("Result")
_LARGE_BYTES = 2**16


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
        """Each rank's value, in their order. Large arrays travel beside its pickle, which saves five copies of them."""
        if self.size == 1:
            return [value]
        large: list[Tensor] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if (view := buffer.raw()).readonly or len(view) < _LARGE_BYTES or distributed.get_backend() != "gloo":
                return True  # NCCL sends nothing from the host
            large.append(torch.frombuffer(view, dtype=torch.uint8))
            return False

        own = pickle.dumps(value, protocol=5, buffer_callback=stays_inside), [*map(len, large)]
        _exchange(distributed.all_gather_object, pickles := [own] * self.size, own)
        values = []
        for rank, (pickled, sizes) in enumerate(pickles):
            buffers = large if rank == self.own else [torch.empty(size, dtype=torch.uint8) for size in sizes]
            for each in buffers:
                _exchange(distributed.broadcast, each, rank)
            values.append(value if rank == self.own else pickle.loads(pickled, buffers=map(Tensor.numpy, buffers)))
        return values

    def mapped(
        self, compute: Callable[[Item], Result], items: Sequence[Item], costs: Sequence[float] | None = None
    ) -> list[Result]:
        """`compute` of every item, on every rank, though each item is computed by one."""
        owners = self.owners(range(len(items), 0, -1) if costs is None else costs)
        with working_with(ALONE if self.size > 1 else job()):  # no other rank would join in
            own = [compute(item) for item, owner in zip(items, owners, strict=True) if owner == self.own]
        shares = [*map(iter, self.gathered(own))]
        return [next(shares[owner]) for owner in owners]

    def owners(self, costs: Sequence[float]) -> list[int]:
        """The dearest item that is left goes to the rank with the least work. Falling costs go there and back again."""
        work, owners = [0.0] * self.size, [0] * len(costs)
        for place in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
            owners[place] = work.index(min(work))
            work[owners[place]] += costs[place]
        return owners

    def of_first(self, value: Item) -> Item:
        """Rank 0's."""
        values = [value if self.own == 0 else None]
        if self.size > 1:
            _exchange(distributed.broadcast_object_list, values)
        return cast(Item, values[0])

    def each(self, compute: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """As `mapped`, but a rank holds only one round of results."""
        step = 1 if self.size == 1 else 2 * self.size
        for start in portions(range(0, len(items), step)):
            yield from self.mapped(compute, items[start : start + step])

    def cut(self, length: int, most: int) -> list[slice]:
        """Even pieces of at most `most` rows, and as many for each rank as far as the rows go. There is always one."""
        count = max(min(self.size * -(-length // (most * self.size)), length), 1)
        return [slice(*bounds) for bounds in pairwise(piece * length // count for piece in range(count + 1))]

    def led(self, work: Callable[[Callable[..., Any]], Result], shared: Callable[..., Any]) -> Result:
        """Rank 0 does `work(shared)`, and all join it whenever it calls `shared`. All get its result."""

        def together(*arguments: Any) -> Any:
            self.of_first(("join", arguments))
            return shared(*arguments)

        if self.own == 0:
            self.of_first(("result", result := work(together)))
            return result
        nothing: tuple[str, Any] = ("", None)
        while (message := self.of_first(nothing))[0] == "join":
            shared(*message[1])
        return message[1]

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
_job: ContextVar[Ranks] = ContextVar("job", default=ALONE)


def job() -> Ranks:
    """The processes of a `run`, `score` or `recommend` that have all come to this line."""
    return _job.get()


@contextmanager
def working_with(ranks: Ranks) -> Iterator[None]:
    token = _job.set(ranks)
    try:
        yield
    finally:
        _job.reset(token)


def _exchange(collective: Callable[..., Any], *arguments: Any) -> None:
    try:
        collective(*arguments)
    except RuntimeError as error:
        if "gloo" not in str(error):  # which names its own source file in each of its errors
            raise
        raise LostProcessError from error
