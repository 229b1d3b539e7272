"""Runs the cases, prints a table, and draws the plot."""

import argparse
import json
import logging
import os
import platform
import subprocess
from pathlib import Path

from tests.support.environment import isolate_airflow

isolate_airflow()

from benchmarks import (  # noqa: E402
    cases,
    cycle_cases,
    follow_cases,
    keyless_cases,
    lake_cases,
    mysql_cases,
    option_cases,
    source_cases,
    upkeep_cases,
)
from benchmarks.bench import Bench  # noqa: E402

MODULES = (
    cases,
    mysql_cases,
    cycle_cases,
    keyless_cases,
    option_cases,
    follow_cases,
    source_cases,
    lake_cases,
    upkeep_cases,
)
CASES = {name: case for module in MODULES for name, case in module.CASES.items()}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(CASES)}")
parser.add_argument("--peers", required=True, help="a Python with benchmarks/requirements.txt installed")
parser.add_argument("--runs", type=int, default=3, help="each figure is the median of so many")
parser.add_argument("--plot", help="the PNG file to draw the loads and changes into")
arguments = parser.parse_args()
logging.disable(logging.WARNING)

print(f"{os.cpu_count()} {platform.machine()} cores; medians of {arguments.runs}\n")
print("| Work | Ours | Against | Theirs | Ratio | Goal |\n|---|--:|---|--:|--:|--:|")
plotted = []
with Bench(arguments.peers, arguments.runs) as bench:
    for name in arguments.cases or CASES:
        for f in CASES[name](bench):
            verdict = "none" if f.goal is None else f"{f.goal:.2f}{'' if f.ratio <= f.goal else ', missed'}"
            cells = [f.what, f"{f.ours:.2f} {f.unit}", f.against, f"{f.other:.2f} {f.unit}", f"{f.ratio:.3f}", verdict]
            print(f"| {' | '.join(cells)} |", flush=True)
            plotted += [vars(f)] if name in ("loads", "changes") else []
if arguments.plot and plotted:
    command = [arguments.peers, Path(__file__).with_name("plot.py"), arguments.plot]
    subprocess.run(command, input=json.dumps(plotted), text=True, check=True)
