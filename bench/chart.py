"""Draws a model's speed and error beside llama.cpp's, from the JSON that run.py writes. It needs matplotlib."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from run import Row

MODEL = "SmolLM2-135M"
# Each bar's label, and the case that has it as its subject or as its yardstick.
BARS = (
    ("qfuse int8", "int8", ""),
    ("qfuse int8, rotated", "int8 rotated", ""),
    ("llama.cpp Q8_0", "int8", "yardstick_"),
    ("qfuse int4", "int4", ""),
    ("llama.cpp Q4_0", "int4", "yardstick_"),
)
PANELS = (
    ("Prompt, tokens a second", "prompt", "seconds"),
    ("Decoding, tokens a second", "decode", "seconds"),
    ("Error of the logits, % (less is better)", "decode", "error"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("image", type=Path)
    parser.add_argument("cpu", help="the CPU's name, for the title")
    options = parser.parse_args()
    run = json.loads(options.json.read_text())
    rows: dict[str, Row] = {row["case"]: row for row in run["rows"]}

    figure, panels = plt.subplots(1, len(PANELS), figsize=(10, 2.4), sharey=True, layout="constrained")
    colours = ["#9a9a9a" if side else "#1f6fb2" for _, _, side in BARS]
    for panel, (title, job, key) in zip(panels, PANELS, strict=True):
        measured = [rows[f"{MODEL}, {subject}, {job}"][side + key] for _, subject, side in BARS]
        values = [100 * value if key == "error" else 1 / value for value in measured]
        bars = panel.barh([label for label, _, _ in BARS], values, color=colours)
        panel.bar_label(bars, fmt="%.1f" if key == "error" else "%.0f", fontsize=9, padding=2)
        panel.set_title(title, fontsize=10, loc="left")
        panel.margins(x=0.15)
        panel.set_xticks([])
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.suptitle(f"{MODEL} on {run['threads']} cores of {options.cpu}", fontsize=11)
    figure.savefig(options.image, dpi=110)


if __name__ == "__main__":
    main()
