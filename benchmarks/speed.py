"""link-moe's speed as ratios to its peers, in a Markdown table. `make bench` runs it; use an idle machine.

    python -m benchmarks.speed DATA [scipy] [networkx] [networkit] [pyg] [threads] [--cpu-time]

DATA is the folder that holds edge_lists/git_edges.csv.gz and coauthor_cs. The exit status is 1 if a must is missed.
"""

import argparse
import sys
import time
from pathlib import Path
from statistics import median

import torch

from benchmarks import gcn_race, kernel_races, trials
from link_moe.io.sources import load_split

PEERS = {
    "scipy": lambda data: kernel_races.beside_scipy(kernel_races.git_edges(data)),
    "networkx": lambda data: kernel_races.beside_networkx(kernel_races.git_edges(data)),
    "networkit": lambda data: kernel_races.beside_networkit(kernel_races.git_edges(data)),
    "pyg": lambda data: gcn_race.beside_pyg(load_split(data / "coauthor_cs").graph),
    "threads": lambda data: kernel_races.beside_one_thread(kernel_races.git_edges(data)),
}


def report(outcome):
    race, ratios = outcome.race, outcome.ratios
    seconds = (f"{median(times):.3f} s" for times in (outcome.ours, outcome.peer))
    figures = f"{_times(median(ratios))}", f"{_times(min(ratios))} to {_times(max(ratios))} in {len(ratios)}"
    trials.print_row(race.work, race.beside, *seconds, *figures, f"{race.must}x", f"{race.goal}x", outcome.verdict)


def _times(ratio):
    return f"{ratio:.2f}x" if ratio < 10 else f"{ratio:,.0f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("peers", nargs="*")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; leaves out the threads")
    options = parser.parse_args()
    known = [name for name in PEERS if name != "threads" or not options.cpu_time]
    if not set(options.peers) <= set(known):
        parser.error(f"choose from {', '.join(known)}")
    if not (options.data / "coauthor_cs").is_dir():
        parser.error(f"{options.data} holds no coauthor_cs; for `make bench`, set LINK_MOE_DATA to the data folder")
    torch.set_num_threads(1)
    trials.print_header("Work", "Beside", "link-moe", "Peer", "Ratio", "Trials", "Must", "Goal", "Verdict")
    verdicts = []
    for name in options.peers or known:
        for race in PEERS[name](options.data):
            outcome = trials.run(race, time.process_time if options.cpu_time else time.perf_counter)
            report(outcome)
            verdicts.append(outcome.verdict)
    sys.exit(int("MISSED" in verdicts))


if __name__ == "__main__":
    main()
