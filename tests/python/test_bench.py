"""The verdict of bench/run.py on rows that are made up. Nothing is timed."""

import json
import runpy
import sys
from pathlib import Path

import pytest

MAIN = runpy.run_path(str(Path(__file__).parents[2] / "bench/run.py"))["main"]
ROW = {"case": "int8", "variant": "packed", "seconds": 1e-3, "yardstick": "a peer", "ratio": 2.35}


@pytest.mark.parametrize(
    ("more", "status"),
    [({}, 0), ({"target": 3}, 0), ({"share_of_ceiling": 1.15}, 0), ({"share_of_ceiling": 1.16}, 1)],
)
def test_only_a_row_well_above_its_ceiling_fails_the_run(more, status, monkeypatch, tmp_path, capsys):
    rows = [ROW | more, ROW]
    commands = [([sys.executable, "-c", f"print({json.dumps(row)!r})"], {}) for row in rows]
    monkeypatch.setitem(MAIN.__globals__, "programs", lambda *_: commands)
    monkeypatch.setattr(sys, "argv", ["run.py", "build", "--json", str(tmp_path / "rows.json")])
    assert MAIN() == status
    assert ("int8, packed is 1.16 times as fast as its ceiling" in capsys.readouterr().err) == bool(status)
    assert json.loads((tmp_path / "rows.json").read_text())["rows"] == rows
