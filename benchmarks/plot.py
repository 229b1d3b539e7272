"""Draws the README's plot from figures on standard input. Runs under the peers' interpreter."""

import json
import sys

from matplotlib.figure import Figure

figures = json.load(sys.stdin)
plot = Figure(figsize=(8, 0.85 * len(figures)), layout="constrained")
for axes, figure in zip(plot.subplots(len(figures), sharex=True, squeeze=False)[:, 0], figures, strict=True):
    names = [figure["against"], "airflow-ddl-provider"]
    bars = axes.barh(names, [figure["other"], figure["ours"]], color=["#b8bec6", "#017cee"])
    axes.bar_label(bars, fmt="%.1f s", padding=4)
    axes.set_title(figure["what"], loc="left", fontsize=10, fontweight="bold")
    axes.tick_params(length=0, labelbottom=False)
    axes.margins(x=0.1)
    axes.spines[:].set_visible(False)
plot.savefig(sys.argv[1], dpi=110)
