"""The installed tree serves other projects, and keeps what earlier releases promised."""

import re
from pathlib import Path

import pytest

HERE = Path(__file__).parent
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")


def test_a_cmake_project_builds_and_runs(run, prefix, tmp_path):
    run("cmake", "-S", HERE / "native", "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    packaged = run("pkg-config", "--modversion", "qfuse", PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
    assert run(tmp_path / "program_0_1") == f"passed with {packaged}"
    for name in ("cann_program_0_1", "program_0_2", "cann_program_0_2"):
        assert run(tmp_path / name) == "passed\n"


def test_a_c_program_builds_with_pkg_config(run, prefix, tmp_path):
    flags = run("pkg-config", "--cflags", "--libs", "qfuse-cann", PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
    run("cc", "-std=c99", *STRICT, HERE / "cann/release_0_1.c", "-o", tmp_path / "program", *flags.split())
    assert run(tmp_path / "program", LD_LIBRARY_PATH=str(prefix / "lib")) == "passed\n"


def test_a_cann_program_builds_as_it_would_for_the_toolkit(run, prefix, tmp_path):
    script = """source "$1/lib/qfuse/cann/set_env.sh"
        cc "$2" -o "$3" -I"$ASCEND_HOME_PATH/include" -L"$ASCEND_HOME_PATH/lib64" -lascendcl -lnnopbase -lopapi -lhccl
        "$3" """
    assert run("bash", "-ec", script, "-", prefix, HERE / "cann/release_0_1.c", tmp_path / "program") == "passed\n"


@pytest.mark.parametrize("language", [("-xc", "-std=c99"), ("-xc++", "-std=c++11")])
def test_each_cann_header_compiles_alone(run, prefix, language):
    include = prefix / "lib/qfuse/cann/include"
    headers = [path for path in include.rglob("*.h") if path.name != "fp16_t.h" or language[0] == "-xc++"]
    assert len(headers) > 15
    for header in headers:
        run("cc", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-include", header, *language, "/dev/null")


def test_the_library_exports_what_is_listed(run, prefix):
    table = run("nm", "--dynamic", "--defined-only", "--demangle", prefix / "lib/libqfuse.so")
    # Without parameters, whose spelling belongs to the compiler; the programs in native/ hold those in place.
    names = {re.sub(r"(\[abi:\w+\])?\(.*", "", line.split(" ", 2)[2]) for line in table.splitlines()}
    assert sorted(names) == (HERE / "exported_symbols.txt").read_text().splitlines()


def test_the_library_needs_neither_mpi_nor_cuda(run, prefix):
    needed = re.findall(r"NEEDED.*\[(?:lib)?([a-z_+]+)", run("readelf", "--dynamic", prefix / "lib/libqfuse.so"))
    assert "c" in needed
    assert set(needed) <= {"stdc++", "m", "gcc_s", "c", "ld"}
