"""The graph that experts and heuristics read."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from types import MappingProxyType
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from link_moe.digests import digest
from link_moe.graph.extras import Extras
from link_moe.graph.features import Features
from link_moe.graph.keys import Columns, KeySpace, distinct_keys, dropped, find, mirrored
from link_moe.graph.pairs import Pairs


@dataclass(frozen=True)
class GraphShape:
    """What a model knows of a graph when it makes its layers. A count is 0 where there are none."""

    num_nodes: int
    num_features: int = 0
    num_relations: int = 0
    directed: bool = False
    timed: bool = False
    num_links: int = 0
    weighted: bool = False
    has_non_links: bool = False
    has_events: bool = False
    repeats: bool = False
    many_graphs: bool = False
    has_targets: bool = False
    num_link_attributes: int = 0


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
        extras: known non-links, events, and what a collection of small graphs has besides.
    """

    num_nodes: int
    num_relations: int
    directed: bool
    device: torch.device
    attached: Mapping[str, Any]
    extras: Extras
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
        extras: Extras | None = None,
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
            extras=extras or Extras(),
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
    def edge_attr(self) -> Tensor | None:
        """[E, A], and zeros for a link that has none."""
        if self.extras.attributed is None or self.extras.attributes is None:
            return None
        keys, found = (
            self._space.both_ways([*self.extras.attributed.T]),
            np.zeros((len(self._keys), self.extras.attributes.shape[1]), np.float32),
        )
        places, is_link = find(self._keys, keys)
        found[places[is_link]] = np.tile(self.extras.attributes, (2 - self.directed, 1))[is_link]
        return self._tensor(found)

    @cached_property
    def side(self) -> Tensor | None:
        return None if self._side is None else self._tensor(self._side)

    @cached_property
    def links(self) -> Pairs:
        """Each link once."""
        return self.pairs_of(self._keys[self._listed()]).to(self.device)

    # Host arrays, for the kernels.

    @property
    def entries(self) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        """Their sorted keys, and any weights and times."""
        return self._keys, self._weights, self._times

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

    @cached_property
    def strengths(self) -> np.ndarray:
        """For each entry, the root of its weight, scaled to a mean of 1. So no unit or outlier matters."""
        if self._weights is None or not (self._weights > 0).any():
            return np.ones(len(self._keys), np.float32)
        roots = np.sqrt(np.maximum(self._weights, self._weights[self._weights > 0].min() / 2))
        return _frozen(roots / roots.mean())

    def weighted_adjacency(self) -> sparse.csr_array:
        """Of the `strengths`, which are ones where the links have no weights."""
        return sparse.csr_array((self.strengths.copy(), self.indices, self.indptr), (self.num_nodes, self.num_nodes))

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
        sizes, more = (self.num_nodes, self.num_features, self.num_relations), self.extras
        return GraphShape(
            *sizes,
            self.directed,
            self._times is not None,
            self.num_links,
            weighted=self._weights is not None,
            has_non_links=more.denied is not None,
            has_events=more.events is not None,
            repeats=bool(more.repeats),
            many_graphs=more.part is not None,
            has_targets=more.targets is not None,
            num_link_attributes=0 if more.attributes is None else more.attributes.shape[1],
        )

    @cached_property
    def denied(self) -> "Graph":
        """Of the known non-links."""
        return self._graph_of(self.extras.denied)

    @cached_property
    def settled(self) -> "Graph":
        """Of the pairs that cannot become links: the links and the targets, or none where events repeat."""
        if self.extras.repeats:
            return self._graph_of(None)
        if self.extras.targets is None:
            return self._changed(_ON_HOST, attached=MappingProxyType({}))  # a copy, so that the graph is no cycle
        return self._graph_of(np.vstack([self.links.array(), self.extras.targets]))

    @cached_property
    def digest(self) -> str:
        features = None if self._features is None else self._features.digest
        sizes = [self.num_nodes, self.num_relations, self.directed]
        times = [] if self._times is None else [self._times]
        return digest(
            sizes,
            self._keys,
            self._weights,
            self._side,
            features,
            *times,
            *[self.extras.digest] * bool(self.extras.present),
        )

    def contains(self, pairs: Pairs) -> np.ndarray:
        """Whether each pair is a link."""
        return find(self._keys, self._space.pack(_columns(pairs)))[1]

    def keys(self, pairs: Pairs) -> np.ndarray:
        """An integer for each pair, equal for two pairs exactly when they name the same link."""
        columns = _columns(pairs)
        keys = self._space.pack(columns)
        return keys if self.directed else np.minimum(keys, self._space.pack(mirrored(columns)))

    @cached_property
    def link_weights(self) -> np.ndarray | None:
        """Of each of `links`."""
        return None if self._weights is None else _frozen(self._weights[self._listed()])

    def pairs_of(self, keys: np.ndarray) -> Pairs:
        """The inverse of `keys`. An undirected pair comes with its smaller index first."""
        return Pairs(*torch.from_numpy(self._space.unpack(keys)))

    # Derived graphs.

    def without(self, links: Pairs) -> "Graph":
        """This graph less `links` and, if undirected, their mirror copies. Attachments are kept."""
        unwanted = self._space.both_ways(_columns(links))
        keys, weights, times = dropped(unwanted, self._keys, self._weights, self._times)
        extras = self.extras
        for name in {"events", "attributed"} & extras.present.keys():
            extras = extras.keeping(name, find(keys, self._space.pack([*getattr(extras, name).T]))[1])
        return self._changed(_keys=keys, _weights=weights, _times=times, extras=extras)

    def until(self, time: float) -> "Graph":
        """A timed graph as it was then, with no later link, event, weight or non-link."""
        assert self.link_times is not None
        earlier = self.without(self.links[torch.from_numpy(self.link_times > time)])
        extras = earlier.extras
        for name, times in (("events", extras.event_times), ("denied", extras.denied_times)):
            extras = extras if times is None else extras.keeping(name, times <= time)
        if extras.events is not None and extras.event_weights is not None:
            places = earlier.keys(earlier.links).searchsorted(earlier.keys(Pairs.from_array(extras.events)))
            earlier = earlier.with_weights(np.bincount(places, extras.event_weights, earlier.num_links))
        return earlier._changed(_ON_HOST[:-1], extras=extras)

    def having(self, **extras: Any) -> "Graph":
        """With these fields of its `Extras` replaced."""
        return self._changed(_ON_HOST[:-1], extras=replace(self.extras, **extras))

    def with_weights(self, weights: np.ndarray | None) -> "Graph":
        """One for each of `links`, or none at all."""
        entries = self._entries(_columns(self.links), weights, None)
        return self._changed(
            _ON_HOST[:-1], _weights=entries["_weights"], extras=replace(self.extras, event_weights=None)
        )

    def with_entries(self, keys: np.ndarray, weights: np.ndarray | None, times: np.ndarray | None) -> "Graph":
        """With the `entries` of a graph of its sizes. They are not copied, so they may be mapped from a file."""
        self._space.require_sorted(keys)
        if any(each is not None and each.shape != keys.shape for each in (weights, times)):
            raise ValueError("Every entry needs one weight or time.")
        return self._changed(_keys=keys, _weights=weights, _times=times)

    def with_features(self, features: Features | None) -> "Graph":
        return self._changed(_ON_HOST[:-1], _features=features)

    def among(self, nodes: np.ndarray) -> "Graph":
        """The graph of these sorted nodes, numbered from 0."""
        new = np.full(self.num_nodes, -1)
        new[nodes] = np.arange(len(nodes))
        rows = sparse.csr_array((np.arange(1, len(self._keys) + 1), self.indices, self.indptr), (len(new), len(new)))
        entries = rows[nodes].data - 1
        columns = self._space.unpack(self._keys[entries])
        kept, features = new[columns[1]] >= 0, self._features
        return Graph(
            new[columns[:2, kept]],
            len(nodes),
            x=features and Features(features.matrix[nodes], dense=isinstance(features.matrix, np.ndarray)),
            directed=self.directed,
            side=None if self._side is None else self._side[nodes],
            edge_weight=None if self._weights is None else self._weights[entries[kept]],
            edge_time=None if self._times is None else self._times[entries[kept]],
            extras=self.extras.renumbered(new),
        )

    def plus(self, links: Pairs) -> "Graph":
        """This graph and `links`. Those that are new weigh 1, and are as late as its latest."""
        added = distinct_keys(self.keys(links)[~self.contains(links)])
        added = self._entries([*self._space.unpack(added)], None, None)["_keys"]
        places = self._keys.searchsorted(added)
        weights = None if self._weights is None else np.insert(self._weights, places, 1)
        times = None if self._times is None else np.insert(self._times, places, self._times.max())
        keys = np.insert(self._keys, places, added)
        return self._changed(attached=MappingProxyType({}), _keys=keys, _weights=weights, _times=times)

    def with_rows(self, links: Pairs, weights: np.ndarray | None, times: np.ndarray | None) -> "Graph":
        """With further rows of its data. One without a weight gets the median, and one without a time comes last."""
        if not len(links):
            return self
        rows, extras = Pairs.concat(self.links.to("cpu"), links), self.extras
        if self.link_weights is not None:
            usual = np.median(self.link_weights) if self.num_links else 1
            weights = np.append(self.link_weights, np.full(len(links), usual) if weights is None else weights)
        if self.link_times is not None:
            last = np.max(self.link_times if extras.event_times is None else extras.event_times, initial=-1e300)
            times = np.full(len(links), np.nextafter(last, np.inf)) if times is None else times
            if extras.events is not None and extras.event_times is not None:
                apart = np.not_equal(*links.ends())
                events, when = (
                    np.vstack([extras.events, self.pairs_of(self.keys(links)).array()[apart]]),
                    np.append(extras.event_times, times[apart]),
                )
                order = np.unique(np.column_stack([when, events]), axis=0, return_index=True)[1]
                extras = replace(extras, events=events[order], event_times=when[order], event_weights=None)
            times = np.append(self.link_times, times)
        entries = self._entries(
            _columns(self.pairs_of(self.keys(rows))),
            None if self._weights is None else weights,
            None if self._times is None else times,
        )
        return self._changed(attached=MappingProxyType({}), extras=extras, **entries)

    def renumbered(self, new: np.ndarray, num_nodes: int, side: np.ndarray | None) -> "Graph":
        """Node i becomes `new[i]` of so many. It has no features."""
        kinds: dict[str, Any] = {"edge_type": self.edge_type, "num_relations": self.num_relations, "side": side}
        kinds |= {"edge_weight": self._weights, "edge_time": self._times, "extras": self.extras.renumbered(new)}
        return Graph(new[self._space.unpack(self._keys)[:2]], num_nodes, directed=self.directed, **kinds)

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
        kept |= {"edge_weight": self._weights, "extras": self.extras}
        return Graph(self._space.unpack(self._keys)[:2], self.num_nodes, **kept).to(self.device)

    def _graph_of(self, pairs: np.ndarray | None) -> "Graph":
        return Graph(np.empty((2, 0)) if pairs is None else pairs.T, self.num_nodes, directed=self.directed)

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
