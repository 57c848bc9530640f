"""The graph that experts and heuristics read."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, wraps
from types import MappingProxyType
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from link_moe.digests import digest
from link_moe.graph.features import Features
from link_moe.graph.pairs import Pairs

Columns = Sequence[np.ndarray]  # sources, targets and, in a typed graph, relations


@dataclass(frozen=True)
class GraphShape:
    """What a model knows of a graph when it makes its layers. A count is 0 where there are none."""

    num_nodes: int
    num_features: int = 0
    num_relations: int = 0
    directed: bool = False
    timed: bool = False
    num_links: int = 0


@dataclass(frozen=True)
class KeySpace:
    """Numbers each (source, target, relation) in mixed radix, so that links are merged and found in one array."""

    num_nodes: int
    num_relations: int
    directed: bool

    def pack(self, columns: Columns) -> np.ndarray:
        if (len(columns) == 3) != (self.num_relations > 0):
            raise ValueError("Pairs need a relation exactly when the graph has edge types.")
        radix = (self.num_nodes, self.num_nodes, self.num_relations)[: len(columns)]
        try:
            return np.asarray(np.ravel_multi_index(tuple(columns), radix), np.int64)
        except ValueError as error:
            raise ValueError(f"An index lies outside {self.num_nodes} nodes or their relations.") from error

    def unpack(self, keys: np.ndarray) -> np.ndarray:
        """[2, E], or [3, E] with the relations."""
        columns = np.empty((3 if self.num_relations else 2, len(keys)), np.int64)
        if self.num_relations:
            keys, columns[2] = np.divmod(keys, self.num_relations)
        # NumPy divides by a constant in vector lanes, but takes remainders one by one.
        np.floor_divide(keys, self.num_nodes, out=columns[0])
        np.subtract(keys, np.multiply(columns[0], self.num_nodes, out=columns[1]), out=columns[1])
        return columns

    def both_ways(self, columns: Columns) -> np.ndarray:
        """The keys of links and, if undirected, of their mirror copies."""
        keys = self.pack(columns)
        return keys if self.directed else np.concatenate([keys, self.pack(mirrored(columns))])

    def row_starts(self, keys: np.ndarray) -> np.ndarray:
        """[N + 1]: where the entries of each source begin among sorted `keys`."""
        return keys.searchsorted(np.arange(self.num_nodes + 1) * self.num_nodes * max(self.num_relations, 1))

    def targets(self, keys: np.ndarray, degree: np.ndarray) -> np.ndarray:
        """As int32, with no wide copy on the way: both terms wrap around, and their difference fits."""
        targets = (keys // self.num_relations if self.num_relations else keys).astype(np.int32)
        targets -= np.repeat((np.arange(self.num_nodes) * self.num_nodes).astype(np.int32), degree)
        return targets

    def merge(
        self, columns: Columns, weights: np.ndarray | None, times: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        """The sorted keys of the entries that listed links make, and each entry's weight and time."""
        keys = self.both_ways(columns)
        keys.sort()  # in place: this is the largest array of a large graph
        keys = _without_repeats(keys)
        if weights is not None or times is not None:
            place = find(keys, self.pack(columns))[0]
        if weights is not None:
            listed = np.bincount(place, minlength=len(keys)) > 0
            totals = np.where(listed, np.bincount(place, weights, len(keys)), -np.inf)
            weights = self._larger_way(keys, totals).astype(np.float32)
        if times is not None:
            negated = np.full(len(keys), -np.inf)
            np.maximum.at(negated, place, -times)
            times = -self._larger_way(keys, negated)
        if self.num_relations or not (looped := columns[0][columns[0] == columns[1]]).size:
            return keys, weights, times
        return dropped(self.pack([looped, looped]), keys, weights, times)

    def _larger_way(self, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each entry's value or, if undirected and it is larger, its mirror copy's."""
        if self.directed:
            return values
        # The mirror copies are the same keys in another order, and mirroring undoes itself.
        return np.maximum(values, values[self.pack(mirrored(list(self.unpack(keys)))).argsort()])


def mirrored(columns: Columns) -> Columns:
    return [columns[1], columns[0], *columns[2:]]


def find(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each of `wanted` belongs among sorted `keys`, and whether it is there."""
    # Searches in rising order stay in the cache, which repays the sort several times.
    order, places = wanted.argsort(), np.empty(len(wanted), np.int64)
    places[order] = keys.searchsorted(wanted[order])
    return places, keys.take(places, mode="clip") == wanted if len(keys) else np.zeros(len(wanted), bool)


def dropped(
    unwanted: np.ndarray, keys: np.ndarray, weights: np.ndarray | None, times: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The entries whose keys are not `unwanted`."""
    places, found = find(keys, unwanted)
    keep = np.ones(len(keys), dtype=bool)
    keep[places[found]] = False
    return keys[keep], None if weights is None else weights[keep], None if times is None else times[keep]


def distinct_keys(keys: np.ndarray) -> np.ndarray:
    """`np.unique`, which hashes when asked for the values alone, and is then many times slower."""
    return _without_repeats(np.sort(keys, axis=None))


def _without_repeats(keys: np.ndarray) -> np.ndarray:
    first = np.ones(len(keys), dtype=bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return keys if first.all() else keys[first]


Function = TypeVar("Function", bound=Callable[..., Any])


def remembered(compute: Function) -> Function:
    """Keeps each result for as long as the first argument lives, so a result must not hold that argument."""
    found: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()

    @wraps(compute)
    def recall(owner: Any, *rest: Any) -> Any:
        if rest not in (known := found.setdefault(owner, {})):
            known[rest] = compute(owner, *rest)
        return known[rest]

    return cast(Function, recall)


_ON_HOST = ("indptr", "indices", "degree", "link_times", "num_links", "digest")


class Graph:
    """An immutable graph, held as sorted CSR.

    An undirected link may be listed in either direction or both. Repeats are merged: their weights add
    up within a direction, and an undirected link takes the larger direction's. Self-loops are dropped,
    except typed ones.

    Args:
        edge_index: node indices, [2, E].
        num_nodes: by default the rows of `x`, else one more than the largest index.
        x: node features [N, F]: a tensor, a NumPy array or a SciPy sparse matrix.
        directed: whether (u, v) and (v, u) are different links.
        side: for a two-sided graph, booleans [N]; links join a False node to a True one.
        edge_type: each link's relation, [E].
        num_relations: by default one more than the largest of `edge_type`.
        edge_weight: each link's weight, [E].
        edge_time: when each link appeared, [E]. Repeats take the earliest.
    """

    num_nodes: int
    num_relations: int
    directed: bool
    device: torch.device
    attached: Mapping[str, Any]
    _features: Features | None
    _side: np.ndarray | None
    _keys: np.ndarray  # one sorted integer for each entry: (source, target, relation) in mixed radix
    _weights: np.ndarray | None
    _times: np.ndarray | None

    def __init__(
        self,
        edge_index: Any,
        num_nodes: int | None = None,
        *,
        x: Any = None,
        directed: bool = False,
        side: Any = None,
        edge_type: Any = None,
        num_relations: int | None = None,
        edge_weight: Any = None,
        edge_time: Any = None,
    ) -> None:
        ends, types = _host(edge_index, np.int64, copy=None), _host(edge_type, np.int64, copy=None)
        if ends.ndim != 2 or len(ends) != 2:
            raise ValueError(f"edge_index needs shape [2, E], but has {list(ends.shape)}.")
        features = x if x is None or isinstance(x, Features) else Features(x)
        if num_nodes is None:
            num_nodes = ends.max(initial=-1) + 1 if features is None else features.matrix.shape[0]
        if features is not None and features.matrix.shape[0] != num_nodes:
            raise ValueError(f"x has {features.matrix.shape[0]} rows, but there are {num_nodes} nodes.")
        if features is not None and not features.matrix.shape[1]:  # as `x` of a graph without features is
            features = None
        self.__dict__.update(
            num_nodes=int(num_nodes),
            num_relations=0 if types is None else int(num_relations or types.max(initial=0) + 1),
            directed=directed,
            device=torch.device("cpu"),
            attached=MappingProxyType({}),
            _features=features,
            _side=_host(side, np.bool_),
        )
        if self._side is not None and self._side.shape != (num_nodes,):
            raise ValueError(f"side needs shape [{num_nodes}], but has {list(self._side.shape)}.")
        columns = [*ends] if types is None else [*np.vstack([ends, types])]
        self.__dict__.update(self._entries(columns, _host(edge_weight, np.float32), _host(edge_time, np.float64)))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Graph is immutable. Use graph.attach({name}=...) for a copy that holds it.")

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_links={self.num_links}, directed={self.directed})"

    # Tensors, on the graph's device. E counts entries, so an undirected link twice.

    @property
    def x(self) -> Tensor:
        """Dense features [N, F], made on first use; F is 0 where there are none."""
        if self._features is None:
            return torch.empty(self.num_nodes, 0, device=self.device)
        return self._features.dense(self.device)

    @cached_property
    def edge_index(self) -> Tensor:
        """[2, E], sorted by source and then target."""
        return torch.from_numpy(self._space.unpack(self._keys)[:2]).to(self.device)

    @cached_property
    def edge_type(self) -> Tensor | None:
        return self._tensor(self._keys % self.num_relations) if self.num_relations else None

    @cached_property
    def edge_weight(self) -> Tensor | None:
        return None if self._weights is None else self._tensor(self._weights)

    @cached_property
    def edge_time(self) -> Tensor | None:
        return None if self._times is None else self._tensor(self._times)

    @cached_property
    def side(self) -> Tensor | None:
        return None if self._side is None else self._tensor(self._side)

    @cached_property
    def links(self) -> Pairs:
        """Each link once."""
        return self.pairs_of(self._keys[self._listed()]).to(self.device)

    # Host arrays, for the kernels.

    @cached_property
    def indptr(self) -> np.ndarray:
        return _frozen(self._space.row_starts(self._keys))

    @cached_property
    def indices(self) -> np.ndarray:
        return _frozen(self._space.targets(self._keys, self.degree))

    @cached_property
    def degree(self) -> np.ndarray:
        return _frozen(np.diff(self.indptr))

    @cached_property
    def link_times(self) -> np.ndarray | None:
        """When each of `links` appeared."""
        return None if self._times is None else _frozen(self._times[self._listed()])

    def adjacency(self) -> sparse.csr_array:
        """A one for each entry, whatever its weight."""
        ones = np.ones(len(self.indices), np.float32)
        return sparse.csr_array((ones, self.indices, self.indptr), (self.num_nodes, self.num_nodes))

    # Facts.

    @property
    def features(self) -> Features | None:
        return self._features

    @property
    def num_features(self) -> int:
        return 0 if self._features is None else int(self._features.matrix.shape[1])

    @cached_property
    def num_links(self) -> int:
        if self.directed:
            return len(self._keys)
        return int(self._listed().sum()) if self.num_relations else len(self._keys) // 2

    @property
    def shape(self) -> GraphShape:
        timed = self._times is not None
        return GraphShape(self.num_nodes, self.num_features, self.num_relations, self.directed, timed, self.num_links)

    @cached_property
    def digest(self) -> str:
        features = None if self._features is None else self._features.digest
        sizes = [self.num_nodes, self.num_relations, self.directed]
        times = [] if self._times is None else [self._times]
        return digest(sizes, self._keys, self._weights, self._side, features, *times)

    def contains(self, pairs: Pairs) -> np.ndarray:
        """Whether each pair is a link."""
        return find(self._keys, self._space.pack(_columns(pairs)))[1]

    def keys(self, pairs: Pairs) -> np.ndarray:
        """An integer for each pair, equal for two pairs exactly when they name the same link."""
        columns = _columns(pairs)
        keys = self._space.pack(columns)
        return keys if self.directed else np.minimum(keys, self._space.pack(mirrored(columns)))

    def pairs_of(self, keys: np.ndarray) -> Pairs:
        """The inverse of `keys`. An undirected pair comes with its smaller index first."""
        return Pairs(*torch.from_numpy(self._space.unpack(keys)))

    # Derived graphs.

    def without(self, links: Pairs) -> "Graph":
        """This graph less `links` and, if undirected, their mirror copies. Attachments are kept."""
        unwanted = self._space.both_ways(_columns(links))
        keys, weights, times = dropped(unwanted, self._keys, self._weights, self._times)
        return self._changed(_keys=keys, _weights=weights, _times=times)

    def plus(self, links: Pairs) -> "Graph":
        """This graph and `links`. Those that are new weigh 1, and are as late as its latest."""
        added = distinct_keys(self.keys(links)[~self.contains(links)])
        added = self._entries([*self._space.unpack(added)], None, None)["_keys"]
        places = self._keys.searchsorted(added)
        weights = None if self._weights is None else np.insert(self._weights, places, 1)
        times = None if self._times is None else np.insert(self._times, places, self._times.max())
        keys = np.insert(self._keys, places, added)
        return self._changed(attached=MappingProxyType({}), _keys=keys, _weights=weights, _times=times)

    def attach(self, **work: Any) -> "Graph":
        """This graph with more entries in `attached`. For `Expert.prepare`."""
        return self._changed(_ON_HOST, attached=MappingProxyType({**self.attached, **work}))

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Graph":
        return self if torch.device(device) == self.device else self._changed(_ON_HOST, device=torch.device(device))

    def simple(self) -> "Graph":
        """The undirected, untyped graph of which nodes are adjacent."""
        return self._simplified if self.directed or self.num_relations else self

    @cached_property
    def _simplified(self) -> "Graph":
        kept: dict[str, Any] = {"x": self._features, "side": self._side, "edge_time": self._times}
        return Graph(self._space.unpack(self._keys)[:2], self.num_nodes, **kept).to(self.device)

    @property
    def _space(self) -> KeySpace:
        return KeySpace(self.num_nodes, self.num_relations, self.directed)

    def _listed(self) -> np.ndarray:
        """Which entries stand for their link: all if directed, else those whose source is not the larger end."""
        return self.directed | (np.repeat(np.arange(self.num_nodes, dtype=np.int32), self.degree) <= self.indices)

    def _changed(self, still_valid: tuple[str, ...] = (), **fields: Any) -> "Graph":
        other = copy.copy(self)
        for name in self.__dict__:
            if isinstance(getattr(Graph, name, None), cached_property) and name not in still_valid:
                del other.__dict__[name]
        other.__dict__.update(fields)
        return other

    def _entries(self, columns: Columns, weights: np.ndarray | None, times: np.ndarray | None) -> dict[str, Any]:
        for name, values in (("edge_weight", weights), ("edge_time", times)):
            if values is not None and values.shape != columns[0].shape:
                raise ValueError(f"{name} needs shape [{len(columns[0])}], but has {list(values.shape)}.")
        keys, weights, times = self._space.merge(columns, weights, times)
        if self._side is not None and (self._side[columns[0]] == self._side[columns[1]]).any():
            raise ValueError("A link of a two-sided graph joins two nodes of the same side.")
        return {"_keys": keys, "_weights": weights, "_times": times}

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)


def _columns(pairs: Pairs) -> Columns:
    return pairs.ends() if pairs.relation is None else (*pairs.ends(), pairs.relation.cpu().numpy())


def _host(values: Any, dtype: type, copy: bool | None = True) -> Any:
    if values is None:
        return None
    return np.array(values.detach().cpu().numpy() if isinstance(values, Tensor) else values, dtype=dtype, copy=copy)


def _frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
