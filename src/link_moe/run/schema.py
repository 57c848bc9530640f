"""What `manifest.json` holds, and the migrations from its earlier formats.

Every field name here is a stored name. To change or add one, raise `FORMAT` and add a migration.
"""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from link_moe.errors import LinkMoeError
from link_moe.files import read_json, reading
from link_moe.run.storage import unsigned, write_signed
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.split import OGB_NEGATIVES, Split

FORMAT = 5
GATE = "gate"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Digests(Record):
    """Of the files in `data`. Unless these say otherwise, a set is on the training graph and a graph has `features`."""

    nodes: str
    features: str | None
    feature_encoder: str | None
    training_graph: str
    serving_graph: str
    pairs: dict[str, str]
    graph_of_set: dict[str, str]
    features_of_graph: dict[str, str | None]


class Stored(Record):
    """`key` is a digest of what a result was made from, and names its files. `digest` is of the result."""

    key: str
    digest: str
    package: str | None = None  # of an expert


class StoredReading(Record):
    """How the data were read, so that pairs and new graphs are read alike."""

    source: str | int | None = None
    target: str | int | None = None
    time: str | int | None = None
    relation: str | int | None = None
    label: str | int | None = None
    weight: str | int | None = None
    graph_id: str | int | None = None
    repeats: bool | None = None
    text_model: str | None = None
    directed: bool | None = None
    bipartite: bool | None = None
    format: str | None = None
    separator: str | None = None
    header: bool | None = None
    encoding: str = "utf-8"


class Config(Record):
    experts: list[str]
    has_gate: bool  # if not, the one expert's logit is the score
    options: dict[str, dict[str, Any]]  # each expert's, and the gate's
    heuristics: dict[str, Any]  # the name, version and limits of the gate's pair features
    reverse_links_expert: str | None
    repeat_floor: float | None
    reading: StoredReading
    left_out_on_new_nodes: list[str]
    training_free: list[str] = []
    optional: list[str] = []  # those that validation was asked about, whatever it said
    skipped: dict[str, str] = {}  # why each was not trained
    budget: float | None = None  # in minutes
    attribute_levels: list[list[str]] | None = None


class Lists(Record):
    """Where the metrics of lists are estimates, from the candidates of some random nodes, `sampled_*` count those."""

    candidates: int
    possible: int
    coverage: float
    top_coverage: float | None = None  # of the test links that score high enough for the longest list
    longest: int | None = None  # the rows of that list, where the other metrics are for a sample of the test links
    sampled_nodes: int = 0
    sampled_candidates: int = 0


class Evaluation(Record):
    """What the metrics of one set were measured on."""

    links: int
    negatives: int
    pool: int
    repeats: int  # held-out links that the graph has already
    entities: int | None = None  # where each link is ranked against all of them
    new_graph: bool
    negatives_per_link: int
    drawn: str
    optimistic: bool  # the gate's links chose the experts' epochs, which flatters the experts and the gate above them
    lists: Lists | None = None
    non_links: int = 0  # known ones, which are held out too
    cold_nodes: int = 0  # behind `cold_recall@20`

    @classmethod
    def of(cls, held_out: RankingSet, drawn: str, gate_links: str | None) -> "Evaluation":
        links, negatives, pool = (len(held_out.rows(role)) for role in Role)
        return cls(
            links=links + held_out.missed,
            negatives=negatives,
            pool=pool,
            repeats=0 if held_out.by_source else int(held_out.graph.contains(held_out.part(Role.POSITIVE)).sum()),
            entities=held_out.graph.num_nodes if held_out.groups.are_complete else None,
            new_graph=held_out.has_new_nodes,
            negatives_per_link=held_out.own_negatives,
            drawn=drawn,
            optimistic=held_out.name == gate_links,
        )


class RunProtocol(Record):
    """The rules that the metrics follow. `label` says it all in words, and the last three are for OGB's data."""

    gate_links: str | None
    label: str
    dataset: str | None = None
    metric: str | None = None
    within_ogb_rules: bool | None = None

    @classmethod
    def of(cls, split: Split, gate_links: str | None, is_pretrained: bool = False) -> "RunProtocol":
        official = split.official
        said = [f"the gate learns from {'validation' if gate_links == 'valid' else 'held-back training'} links"]
        said = said if gate_links else ["nothing is trained"]
        if split.is_tested_on_new_nodes:
            said.append("the test links are on a new graph" if split.task.is_plain else "whole graphs are held out")
        if official is None:
            return cls(gate_links=gate_links, label="; ".join(said))
        if official.uses_validation:
            said.append("validation links join the graph at test time")
        if split.repeat_floor is not None:
            said.append("the mixture lifts pairs that are linked already")
        if official.external_features:
            said.append("the features are external data")
        breach = None
        if split.is_tested_on_new_nodes:
            breach = "the test links are not OGB's"
        elif split.negatives != OGB_NEGATIVES:
            breach = "the negatives are not OGB's"
        elif is_pretrained:
            breach = "the pretrained weights come from external data"
        elif gate_links == "valid" and not official.uses_validation:
            breach = "they forbid training on validation links; use --gate-links train"
        said.append("within OGB's rules" if breach is None else f"outside OGB's rules ({breach})")
        label, metric = "; ".join([official.name, *said]), official.metric
        return cls(
            gate_links=gate_links, label=label, dataset=official.name, metric=metric, within_ogb_rules=not breach
        )


class StoredUpdate(Record):
    """The digests of the graph that a run serves on since its last update, and the count of all the changes."""

    nodes: str
    graph: str
    features: str | None
    arrays: str  # the known links that the graph lacks, the non-links, and the thresholds of the experts' ranks
    tally: dict[str, int]


class Started(Record):
    """The manifest of a run that has not ended."""

    format_version: int = FORMAT
    package_version: str
    data: str
    seed: int
    training_digest: str
    finished: bool = False


class Manifest(Started):
    finished: bool = True
    task: str
    config: Config
    digests: Digests
    models: dict[str, Stored]  # each expert, and the gate
    heuristics_key: str
    serving: Stored  # the calibration
    thresholds: dict[str, Stored] = {}  # of the experts' ranks, by the digest of their graph
    list_negatives: dict[str, Stored] = {}  # by the set that they take the place of
    metrics_digest: str
    evaluation: dict[str, Evaluation]
    protocol: RunProtocol
    update: StoredUpdate | None = None


def write_manifest(path: Path, manifest: Started) -> None:
    write_signed(path, manifest.model_dump())


def read_manifest(path: Path) -> Started:
    """In any format up to this one. The file is never changed."""
    saved = read_json(path)
    if not isinstance(saved, dict) or not isinstance(found := saved.get("format_version"), int):
        raise LinkMoeError(f"{path}: not the manifest of a link-moe run")
    if not 1 <= found <= FORMAT:
        raise LinkMoeError(
            f"{path}: format {found} is unknown to this release, which reads formats 1 to {FORMAT}; upgrade link-moe"
        )
    with reading(path, "a manifest"):
        if not (saved := unsigned(path, saved))["finished"]:
            return Started(**saved)
        for migrate in _MIGRATIONS[found - 1 :]:
            migrate(saved)
        return Manifest(**saved)


def _from_format_1(saved: dict[str, Any]) -> None:
    """Format 2 added sets of pairs and reading options, and dropped one that the graph itself tells."""
    saved["config"]["reading"].pop("typed", None)


def _from_format_2(saved: dict[str, Any]) -> None:
    """Format 3 names the task and the gate's pair features, and leaves every other budget to its model."""
    config, is_typed = saved["config"], "entities" in saved["evaluation"]["valid"]
    budget = config.pop("budget")
    limits = {name: budget[name] for name in ("katz_steps", "ppr_tolerance")}
    saved["task"] = "triples" if is_typed else "links"
    config["heuristics"] = {"name": "triple_heuristics" if is_typed else "heuristics", "version": 1, "limits": limits}
    config["reverse_links_expert"] = config.pop("for_ways_back")
    digests = saved["digests"] = {name.replace("-", "_"): value for name, value in saved["digests"].items()}
    digests["feature_encoder"] = digests.pop("feature_recipe")
    saved["metrics_digest"], saved["heuristics_key"] = digests.pop("metrics"), saved.pop("heuristics")
    for result in (*saved["models"].values(), saved["serving"]):
        result["key"] = result.pop("recipe")


def _from_format_3(saved: dict[str, Any]) -> None:
    """Format 4 allows a run without a gate. All else that it added is absent from an older run."""
    saved["config"]["has_gate"] = True


def _from_format_4(saved: dict[str, Any]) -> None:
    """Format 5 stores a graph's links as packed keys. `read_graph` tells them from the earlier pairs of ends."""


_MIGRATIONS = (_from_format_1, _from_format_2, _from_format_3, _from_format_4)
