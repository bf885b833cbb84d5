"""The verdicts of bench/run.py and bench/peers.py on made-up figures. Nothing is timed, and no peer runs."""

import importlib
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

BENCH = Path(__file__).parents[2] / "bench"
MAIN = runpy.run_path(str(BENCH / "run.py"))["main"]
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


@pytest.fixture
def peers(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    return importlib.import_module("peers")


def test_a_row_has_the_median_ratio_to_the_faster_peer_and_both_errors(peers):
    rounds = [{"ours": 1, "a": 1, "b": 3}, {"ours": 2, "a": 9, "b": 4}, {"ours": 4, "a": 9, "b": 5}]
    row = peers.row_of("ours", ["a", "b"], rounds, {"ours": 0.01, "a": 0.02, "b": 0.03})
    assert (row["yardstick"], row["ratios"], row["ratio"]) == ("b", [3, 2, 1.25], 2)
    assert row["peers"]["a"] == {"seconds": 9, "ratio": 2.25, "error": 0.02}
    assert "1.00 / 3.00" in peers.table([ROW, row])


def test_the_targets_change_after_one_row_and_after_sixteen(peers):
    family = peers.FAMILIES[0]._replace(targets=(1, 2, 3))
    assert [family.target(m) for m in (1, 2, 16, 128)] == [1, 2, 2, 3]


@pytest.mark.parametrize("sweep", [lambda y: y.fill(1.1), lambda y: None], ids=["wrong", "unwritten"])
def test_a_side_without_the_right_result_is_not_timed(peers, sweep):
    y = np.ones((1, 4))
    with pytest.raises(RuntimeError, match="a peer has an error of"):
        peers.compare([], [peers.Contender("a peer", lambda: sweep(y), 1, y)], np.ones((1, 4)), 0.02, 1)


@pytest.mark.parametrize(
    ("isa", "flag", "wider"),
    [
        ("", "avx512f", False),
        ("avx512", "avx512f", False),
        ("avx2", "fma", False),
        ("avx2", "avx512f", True),
        ("avx2", "avx_vnni", True),
        ("portable", "fma", True),
    ],
)
def test_a_forced_instruction_set_is_even_only_where_the_cpu_has_no_more(peers, isa, flag, wider):
    assert peers.peers_have_wider_instructions(isa, {"avx2", flag}) == wider
