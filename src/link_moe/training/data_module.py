"""The Lightning data module of the experts."""

from functools import cached_property, partial

import numpy as np
from lightning import LightningDataModule
from lightning.pytorch.trainer.states import TrainerFn

from link_moe.errors import LinkMoeError, as_argument, naming_arguments
from link_moe.graph.nodes import NodeIds
from link_moe.io.dataset import SideFiles
from link_moe.io.features import features_given
from link_moe.io.readers import read_pairs
from link_moe.io.sources import load_split
from link_moe.processes import Ranks
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.split import Split
from link_moe.training.batches import Epochs, WholeSet, link_batches


def data_argument(flag: str) -> str:
    """`source` is the data here, so the columns have longer names than in `link_moe.fit`."""
    return f"{flag}_column" if flag in ("source", "target", "relation", "label") else flag


_naming_arguments = partial(naming_arguments, spelling=lambda flag, value: as_argument(data_argument(flag), value))


class LinkDataModule(LightningDataModule):
    """A graph's training links with fresh negatives every epoch, and its fixed held-out pairs.

    Args:
        source: An edge list, a split folder, an OGB folder, or a name such as `demo` or `cora`.
        features: A table joined by id, or a .npy or .npz matrix whose row i belongs to the node with the id i.
        seed: Chooses the split of an edge list, and the pools of non-links.
        pairs: A file of the pairs that `predict` scores; by default the test links and their negatives.
        directed: Whether a link runs from its source to its target; by default as the data say.
        bipartite: Whether sources and targets are two kinds of node, each with its own ids; likewise.
        time: The column of times, by name or by number from 1. The oldest links then train.
        source_column: The column of sources, by name or by number from 1.
        target_column: The column of targets, likewise.
        relation_column: The column of relations, likewise, which makes the links typed.
        label_column: The column that says which rows are links, likewise, or `none` if all are.
        format: The file's format, in place of the one that its suffix names.
        separator: What stands between the cells of a text file.
        header: Whether the first row names the columns.
        encoding: The encoding of the text files.
        negatives: What held-out links are ranked against: `random` non-links, or `heart` for HeaRT's hard ones.
        weight: The column of weights, or `none`; by default one with a usual name.
        non_links: A file of pairs that are known not to be links.
        repeats: With `time`, predict each source's next events, old partners included.
        graph_id: For many small graphs, the column that says which one a row belongs to.
        targets: With `graph_id`, a file of links to predict, which are never shown as structure.
        source_features: As `features`, for the sources of a two-sided graph alone.
        target_features: For its targets, likewise.
        text_model: A sentence model that embeds the text columns of the features.
    """

    @_naming_arguments
    def __init__(
        self,
        source: str = "demo",
        features: str | None = None,
        seed: int = 0,
        pairs: str | None = None,
        *,
        directed: bool | None = None,
        bipartite: bool | None = None,
        time: str | int | None = None,
        source_column: str | int | None = None,
        target_column: str | int | None = None,
        relation_column: str | int | None = None,
        label_column: str | int | None = None,
        format: str | None = None,
        separator: str | None = None,
        header: bool | None = None,
        encoding: str = "utf-8",
        negatives: str = "random",
        weight: str | int | None = None,
        non_links: str | None = None,
        repeats: bool | None = None,
        graph_id: str | int | None = None,
        targets: str | None = None,
        source_features: str | None = None,
        target_features: str | None = None,
        text_model: str | None = None,
    ) -> None:
        super().__init__()
        self.source = source
        self.features = features_given(features, source_features, target_features)
        self.side_files = SideFiles(non_links, targets)
        self.seed = seed
        self.pairs = pairs
        self.reading = ReadOptions(
            source=source_column,
            target=target_column,
            relation=relation_column,
            label=label_column,
            time=time,
            format=format,
            separator=separator,
            header=header,
            encoding=encoding,
            directed=directed,
            bipartite=bipartite,
            weight=weight,
            repeats=repeats,
            graph_id=graph_id,
            text_model=text_model,
        )
        self.negatives = negatives

    @classmethod
    def _of(cls, split: Split) -> "LinkDataModule":
        module = cls(split.name)
        module.split = split
        return module

    @cached_property
    @_naming_arguments
    def split(self) -> Split:
        return load_split(
            self.source, self.features, self.seed, self.reading, self.negatives, side_files=self.side_files
        )

    @property
    def nodes(self) -> NodeIds:
        return self.split.nodes

    def prepare_data(self) -> None:
        """Lightning calls this in one process of each machine first, so that only that one downloads."""
        _ = self.split

    def train_dataloader(self) -> Epochs:
        model = self.trainer and self.trainer.lightning_module
        draw = getattr(model, "training_batches", link_batches)
        return Epochs(lambda rng: draw(self.split.graph, rng), Ranks.of(self.trainer))

    def val_dataloader(self) -> WholeSet:
        valid = self.split.sets["valid"]
        if self.trainer is not None and self.trainer.state.fn == TrainerFn.FITTING:
            valid = valid.groups.thinned()
        return WholeSet(valid)

    def test_dataloader(self) -> WholeSet:
        if "test" not in self.split.sets:
            raise LinkMoeError(f"{self.split.name}: there are no test pairs")
        return WholeSet(self.split.sets["test"])

    @_naming_arguments
    def predict_dataloader(self) -> WholeSet:
        if self.pairs is not None:
            rows = read_pairs(self.pairs, self.nodes, ReadOptions(encoding=self.reading.encoding), self.split.reading)
            asked = rows.indexed(self.nodes, "is not in the graph")
            return WholeSet(RankingSet.of("predict", self.split.serving_graph, {Role.POOL: asked}))
        test = self.test_dataloader().batch
        return WholeSet(test.take(np.flatnonzero(test.role != Role.POOL)))
