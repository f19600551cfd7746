"""The table and the plot."""

import operator
import statistics
from pathlib import Path

import matplotlib.pyplot as plt

COLUMNS = (
    "Short request, added ms",
    "With no usage, added ms",
    "Next turn of 85k tokens, added ms",
    "CPU per streamed chunk, ms",
)
Results = dict[str, tuple[float, ...]]
_FORMATS = ("%.2f", "%.2f", "%.1f", "%.3f")


def table(results: Results, formats: tuple[str, ...] = _FORMATS) -> str:
    rows = [("", *COLUMNS), ("---", *["--:"] * len(COLUMNS))]
    rows += [(name, *map(operator.mod, formats, row)) for name, row in results.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def medians(runs: list[Results]) -> Results:
    return {name: tuple(map(statistics.median, zip(*(run[name] for run in runs), strict=True))) for name in runs[0]}


def times_below(peer: str, runs: list[Results]) -> str:
    """Each ratio is taken within one run, so the machine's drift between runs cancels."""
    ours = [name for name in runs[0] if name.startswith("InferenceGuard")]
    ratios = [{name: tuple(map(operator.truediv, run[peer], run[name])) for name in ours} for run in runs]
    return f"How many times less than {peer}:\n\n" + table(medians(ratios), ("%.1f",) * len(COLUMNS))


def plot(results: Results, path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cost", "font.size": 9})
    figure, panels = plt.subplots(1, len(COLUMNS), figsize=(12, 2.8), sharey=True, layout="constrained")
    colours = ["#1f6fb2" if name.startswith("InferenceGuard") else "#999999" for name in results]
    for column, (title, panel) in enumerate(zip(COLUMNS, panels, strict=True)):
        bars = panel.barh(list(results), [row[column] for row in results.values()], color=colours)
        panel.bar_label(bars, fmt=_FORMATS[column], padding=3)
        panel.set(title=title, xticks=[], xmargin=0.2)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None})
