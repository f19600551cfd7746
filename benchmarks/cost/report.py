"""The table and the plot."""

import operator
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


def table(results: Results) -> str:
    rows = [("", *COLUMNS), ("---",) * (len(COLUMNS) + 1)]
    rows += [(name, *map(operator.mod, _FORMATS, row)) for name, row in results.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(results: Results, path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cost", "font.size": 9})
    figure, panels = plt.subplots(1, len(COLUMNS), figsize=(12, 2.2), sharey=True, layout="constrained")
    colours = ["#1f6fb2" if name.startswith("InferenceGuard") else "#999999" for name in results]
    for column, (title, panel) in enumerate(zip(COLUMNS, panels, strict=True)):
        bars = panel.barh(list(results), [row[column] for row in results.values()], color=colours)
        panel.bar_label(bars, fmt=_FORMATS[column], padding=3)
        panel.set(title=title, xticks=[], xmargin=0.2)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None})
