"""Draws the matmuls' ratios to oneDNN from the JSON that run.py writes. It needs matplotlib."""

import argparse
import json
import re
from pathlib import Path

import matplotlib.pyplot as plt

ROWS = (1, 16, 128, 1024)
COLOURS = {"packed": "#1f6fb2", "as given": "#9cc3e4"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("image", type=Path)
    options = parser.parse_args()
    run = json.loads(options.json.read_text())

    ratios: dict[tuple[int, str], dict[str, float]] = {}
    for row in run["rows"]:
        case = re.fullmatch(r"(\w+) \((\d+), 4096, 4096\)", row["case"])
        if case and row["yardstick"] in ("oneDNN int8", "oneDNN bf16"):
            ratios.setdefault((int(case[2]), row["variant"]), {})[case[1]] = row["ratio"]

    figure, panels = plt.subplots(1, len(ROWS), figsize=(10, 3.4), sharey=True, layout="constrained")
    for panel, rows in zip(panels, ROWS, strict=True):
        for shift, (variant, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
            schemes = ratios[rows, variant]
            places = [index + shift for index in range(len(schemes))]
            bars = panel.barh(places, list(schemes.values()), 0.4, color=colour, label=f"weights {variant}")
            panel.bar_label(bars, fmt="%.2f", fontsize=7, padding=2)
            panel.set_yticks(range(len(schemes)), list(schemes))
        panel.axvline(1, color="grey", linewidth=0.8, zorder=0)
        panel.set_title(f"m = {rows}", fontsize=10)
        panel.margins(x=0.2)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(
        "Speed relative to oneDNN's int8 (first row) or bf16 (the others); above 1 is faster. "
        f"k = n = 4096, {run['threads']} threads, {run['rows'][0]['kernels']}",
        fontsize=10,
    )
    figure.savefig(options.image, dpi=110)


if __name__ == "__main__":
    main()
