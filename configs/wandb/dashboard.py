"""Save a view of link-moe's runs in a Weights & Biases project. It needs the extra `dashboard`.

python configs/wandb/dashboard.py ENTITY PROJECT
"""

import argparse

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as views

STEP = "trainer/global_step"
ANALYSES = ("contributions", "groups", "overlap", "heuristic_pairs")


def dashboard(entity: str, project: str) -> views.Workspace:
    sections = {
        "Results": [
            panels.WeavePanelSummaryTable(table_name="comparison"),
            panels.BarPlot(title="Test expected MRR (the gate's is the mixture's)", metrics=["test/expected_mrr"]),
            panels.BarPlot(title="The gate's mean weight on each expert", metrics=["mixture/weight"]),
            panels.ScatterPlot(title="What each expert adds, against its cost", x="cost/seconds", y="mixture/gain"),
        ],
        "Training": [
            panels.LinePlot(title="Training loss", x=STEP, y=["train/loss"]),
            panels.LinePlot(title="Validation expected MRR", x=STEP, y=["valid/expected_mrr"]),
        ],
        "Analyses": [panels.WeavePanelSummaryTable(table_name=name) for name in ANALYSES],
    }
    return views.Workspace(
        entity=entity,
        project=project,
        name="link-moe",
        sections=[views.Section(name=name, panels=each, is_open=True) for name, each in sections.items()],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("entity")
    parser.add_argument("project")
    print(dashboard(**vars(parser.parse_args())).save().url)
