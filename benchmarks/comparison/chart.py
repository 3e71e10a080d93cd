"""Draws the rates: a panel for each work, medians as bars, and the least and the most as whiskers.

python -m comparison.chart FIGURES.json CHART.svg
"""

import statistics
import sys
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from comparison.results import Result, load
from comparison.tables import rate_scale

# Middle tones on no background, which show on a white page and on a dark one.
INK, OURS, OTHERS = "#767d86", "#2f81f7", "#a9b1ba"
STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "seqfeed",
    "text.color": INK,
    "ytick.color": INK,
}
WIDTH_INCHES, ROW_INCHES = 8, 0.25


def draw_panel(axes: Axes, result: Result) -> None:
    divisor, unit = rate_scale(result)
    entries = sorted(result.measured, key=lambda entry: statistics.median(entry.rates))
    for row, entry in enumerate(entries):
        rates = [rate / divisor for rate in entry.rates]
        middle = statistics.median(rates)
        axes.barh(row, middle, 0.7, color=OURS if entry.ours else OTHERS)
        axes.plot([min(rates), max(rates)], [row, row], color=INK, marker="|", linewidth=1)
        axes.annotate(
            f"{middle:,.0f}", (max(rates), row), (6, 0), textcoords="offset points", va="center"
        )
    axes.set_title(f"{result.title}\n{unit}", loc="left", fontsize=10, fontweight="bold")
    axes.set_yticks(range(len(entries)), [entry.label for entry in entries])
    axes.set(xticks=[], ylim=(-0.5, len(entries) - 0.5))
    axes.margins(x=0.1)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(figures: Path, chart: Path) -> None:
    results = [result for result in load(figures) if result.measured]
    rows = [len(result.measured) for result in results]
    with mpl.rc_context(STYLE):
        height_inches = ROW_INCHES * (sum(rows) + 2.5 * len(rows))
        figure = Figure((WIDTH_INCHES, height_inches), layout="constrained")
        panels = figure.subplots(len(rows), squeeze=False, height_ratios=rows)[:, 0]
        for axes, result in zip(panels, results, strict=True):
            draw_panel(axes, result)
        chart.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(chart, transparent=True, metadata={"Date": None})


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
