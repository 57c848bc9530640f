"""One HTML page that says how good a run's mixture is, and why."""

import math
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.colors import LinearSegmentedColormap, to_hex

from link_moe.analysis import charts, tables
from link_moe.analysis.charts import ACCENT, GREY
from link_moe.analysis.study import COSINE, Study, study_of
from link_moe.analysis.top_links import MISSING, top_links
from link_moe.errors import LinkMoeError, counted, naming_arguments
from link_moe.files import changing, writing
from link_moe.run.folder import Run
from link_moe.serving.calibration import Calibration
from link_moe.serving.predictor import MIXTURE
from link_moe.serving.session import Session
from link_moe.tasks.ranking import Role
from link_moe.tasks.split import UNRANKED

FEWEST_LINKS = 30  # below this, resampling the links gives too narrow an interval
_HEAT = LinearSegmentedColormap.from_list("heat", ["#f6f7fd", "#b4baf7", ACCENT, "#211c6b"])

_HEADLINES = {
    "better": "The mixture finds missing links better than the best simple heuristic",
    "unclear": "The mixture is not clearly better than the best simple heuristic",
    "level": "The mixture does not beat the best simple heuristic",
    "worse": "The mixture does worse than the best simple heuristic",
    "untold": "There are too few held-out links to say whether the mixture beats a simple heuristic",
}
_BESIDE_ITS_EXPERT = {
    ("better", "better"): ", and better than its best expert",
    ("better", "unclear"): ", but not clearly better than its best expert",
    ("better", "level"): ", but no better than its best expert",
    ("better", "worse"): ", but worse than its best expert",
    **{(verdict, "worse"): ", and is worse than its best expert" for verdict in ("unclear", "level", "worse")},
}


@dataclass(frozen=True)
class Answer:
    """Rows of the comparison. The heuristic and the expert are chosen on the validation links.

    Attributes:
        expert: the best one, unless it is the only one.
        ahead: the best of any other models that score above these three.
    """

    mixture: Any
    heuristic: Any
    expert: Any
    ahead: Any
    links: int

    @classmethod
    def of(cls, comparison: pd.DataFrame, experts: list[str], links: int) -> "Answer":
        ranked = list(comparison.sort_values("valid_expected_mrr", ascending=False, kind="stable").itertuples())
        mixture, heuristic = (next(row for row in ranked if row.kind == kind) for kind in ("mixture", "heuristic"))
        expert = next(row for row in ranked if row.model in experts)
        top = max(ranked, key=lambda row: row.expected_mrr)
        is_ahead = top.expected_mrr > max(row.expected_mrr for row in (mixture, heuristic, expert))
        return cls(mixture, heuristic, expert if len(experts) > 1 else None, top if is_ahead else None, links)

    @property
    def headline(self) -> str:
        verdicts = self.verdict(self.heuristic), self.verdict(self.expert) if self.expert else ""
        return f"{_HEADLINES[verdicts[0]]}{_BESIDE_ITS_EXPERT.get(verdicts, '')}."

    def verdict(self, other: Any) -> str:
        if self.links < FEWEST_LINKS:
            return "untold"
        if other.lead > 0:
            return "better" if other.lead_low > 0 else "unclear"
        return "worse" if other.lead_high < 0 else "level"


def render(run: Run) -> str:
    environment = Environment(
        loader=PackageLoader("link_moe.analysis"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters.update(
        number=_number,
        percent=lambda share: _number(100 * share, ".1f"),
        points=lambda share: _number(100 * share, "+z.2f" if abs(share) < 0.001 else "+.1f"),
        heat=lambda share: to_hex(_HEAT(float(share))),
        counted=counted,
        shown=charts.shown,
    )
    with charts.styled():
        return environment.get_template("page.html").render(_contents(run, run.session()))


def _contents(run: Run, session: Session) -> dict[str, Any]:
    study, manifest = study_of(run), run.manifest
    ranking_set, k = study.ranking_set, study.chosen_k(None)
    tested, complete = ranking_set.name == "test", ranking_set.groups.are_complete
    measure = "MRR" if complete else "expected MRR"
    comparison, contributions = tables.comparison(study), tables.contributions(study)
    answer = Answer.of(comparison, study.experts, len(ranking_set.rows(Role.POSITIVE)) + ranking_set.missed)
    colours = charts.colours_of(comparison.model[comparison.model.isin(study.experts)].tolist())
    colours.setdefault(answer.heuristic.model, GREY)
    contributions = contributions.sort_values("gain", ascending=False, kind="stable")
    order = [*comparison.model, *(name for name in [COSINE] if name in study.columns)]
    groups = tables.groups(study, k).groupby("by", sort=False)
    has_lists = any(name.startswith("precision@") for name in comparison)
    # Of the models that trained in this run for more than a step or an epoch.
    curves = {name: rows for name in manifest.models if (rows := run.curves(name)) is not None and len(rows) > 1}
    counts = manifest.evaluation[ranking_set.name]
    # The metric that the data's own protocol asks for, where that is not the expected MRR.
    stated = manifest.protocol.metric or ("mrr" if counts.negatives_per_link else None)
    return {
        "data": PurePath(manifest.data).name,  # a report is passed on, and its author's folders are private
        "manifest": manifest,
        "counts": counts,
        "stated": stated if stated in comparison else None,
        "tested": tested,
        "update": run.update and str(run.update.tally),
        "graph": run.split.graph,
        "new_graph": ranking_set.has_new_nodes and ranking_set.graph,
        "left_out": [name for name in manifest.config.experts if name not in study.experts],
        "missed": ranking_set.missed,
        "complete": complete,
        "by_source": ranking_set.by_source,
        "noun": run.split.task.pair_noun,
        "measure": measure,
        "k": k,
        "missing": MISSING,
        "answer": answer,
        "colours": colours,
        "comparison": comparison,
        "comparison_chart": charts.comparison_chart(comparison, colours, measure),
        "overlap": tables.overlap(study, k).loc[order, order],
        "pairs": tables.heuristic_pairs(study, k),
        "groups": {by: charts.groups_chart(rows, colours, k) for by, rows in groups},
        "contributions": contributions,
        "contributions_chart": len(study.experts) > 1 and charts.contributions_chart(contributions, colours, measure),
        "curves": {name: charts.curves_chart(table, colours.get(name, ACCENT)) for name, table in curves.items()},
        "reliability_chart": tested and not complete and _reliability_chart(run, study, session.calibration),
        "precision_chart": has_lists and charts.precision_chart(comparison, colours),
        "top": top_links(session),
    }


def _reliability_chart(run: Run, study: Study, calibration: Calibration) -> str | None:
    """Only new links of the training graph can check probabilities that were fitted for such links."""
    test = study.ranking_set
    same_graph = test.graph.digest == run.manifest.digests.training_graph
    if not same_graph or test.graph.contains(test.part(Role.POSITIVE)).any():
        return None
    scores = study.scores[MIXTURE][test.rows(Role.POSITIVE)]
    unranked = len(run.split.sets.get(UNRANKED["test"], ()))
    return charts.reliability_chart(charts.reliability(calibration, scores, MISSING, unranked))


def _number(value: float, form: str = ",.0f") -> str:
    return "\N{EN DASH}" if math.isnan(value) else format(value, form).replace("-", "\N{MINUS SIGN}")


@naming_arguments
def write_report(run: str | Path, out: str | Path | None = None) -> Path:
    """Write the report of a finished run to the file or folder `out`, by default its own folder, and return that path.

    The page holds its own pictures, runs no script and opens offline. Nothing is trained.
    """
    path = Path(run, "report.html") if out is None else Path(out)
    if path.is_dir() or str(out).endswith("/"):
        path /= "report.html"
    with changing(path):
        if path.is_file() and path.resolve().suffix.lower() not in (".html", ".htm"):
            raise LinkMoeError(f"{path}: the report replaces only an .html file; choose another --out")
    return save_report(render(Run.open(run)), path)


def save_report(page: str, path: Path) -> Path:
    with writing(path) as file:
        file.write(page.encode())
    return path
