"""Where ranks run: the choices on made-up hosts, and the binding on this one."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import qfuse
from qfuse import _placement

ALLOWED = sorted(os.sched_getaffinity(0))


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Describes a host as Linux does, from each node's list of processors and each core's."""

    def describe(nodes, cores=()):
        files = {f"node/node{index}/cpulist": text for index, text in enumerate(nodes)}
        for core in cores:
            files |= {f"cpu/cpu{one}/topology/thread_siblings_list": ",".join(map(str, core)) for one in core}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(_placement, "SYSTEM", tmp_path)
    for name in ("QFUSE_PLACEMENT", "QFUSE_THREADS"):
        monkeypatch.delenv(name, raising=False)
    return describe


def chosen(allowed, ranks):
    places = _placement.choose(_placement.nodes_of(frozenset(allowed)), ranks)
    return [(sorted(place.processors), place.cores) for place in places]


def test_two_sockets_with_hardware_threads_and_a_node_of_memory_alone(host):
    host(["0-1,4-5", "2-3,6-7", ""], [(core, core + 4) for core in range(4)])
    assert chosen(range(8), 2) == [([0, 1, 4, 5], 2), ([2, 3, 6, 7], 2)]
    assert chosen(range(8), 3) == [([0, 4], 1), ([1, 5], 1), ([2, 3, 6, 7], 2)]
    assert chosen(range(8), 6) == [([core, core + 4], 1) for core in (0, 1, 0, 2, 3, 2)]


def test_with_fewer_ranks_than_nodes_no_node_is_left_idle(host):
    host([f"{2 * node}-{2 * node + 1}" for node in range(12)])
    assert chosen(range(24), 2) == [(list(range(12)), 12), (list(range(12, 24)), 12)]


def test_ranks_of_one_node_get_the_same_mix_of_large_and_small_cores(host):
    host(["0-5", "6-11"], [(0, 1), (2, 3), (6, 7), (8, 9)])
    assert chosen(range(12), 4) == [([0, 1, 4], 2), ([2, 3, 5], 2), ([6, 7, 10], 2), ([8, 9, 11], 2)]


def test_a_cpuset_is_kept_to_and_its_scraps_are_left(host):
    host(["0-7,16-23", "8-15,24-31"], [(core, core + 16) for core in range(16)])
    assert chosen([*range(6), 8], 2) == [([0, 2, 4], 3), ([1, 3, 5], 3)]
    assert chosen([0, 17, 8, 9, 25], 2) == [([0, 17], 2), ([8, 9, 25], 2)]


def where(_comm):
    return sorted(os.sched_getaffinity(0)), qfuse._native.threads()


@pytest.fixture
def two_nodes(host):
    if qfuse.info()["threads"] < 2:
        pytest.skip("needs two cores")
    host([ALLOWED[0], ALLOWED[-1]])


@pytest.mark.parametrize("processes", [False, True])
def test_ranks_are_bound_and_their_launcher_is_not(two_nodes, processes):
    assert qfuse.run_ranks(where, 2, processes=processes) == [([ALLOWED[0]], 1), ([ALLOWED[-1]], 1)]
    assert sorted(os.sched_getaffinity(0)) == ALLOWED
    assert qfuse.info()["placement"] == "ranks are bound to 2 memory nodes, cores: 1 + 1"


def test_one_rank_is_not_bound_nor_any_when_it_is_turned_off(two_nodes, monkeypatch):
    assert qfuse.run_ranks(where, 1)[0][0] == ALLOWED
    monkeypatch.setenv("QFUSE_PLACEMENT", "off")
    assert [processors for processors, _ in qfuse.run_ranks(where, 2)] == [ALLOWED] * 2
    assert qfuse.info()["placement"] == "off"


def test_the_callers_own_binding_wins(two_nodes):
    def launch():
        os.sched_setaffinity(0, ALLOWED[-1:])
        return qfuse.run_ranks(where, 2)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(launch).result() == [(ALLOWED[-1:], 1)] * 2


def as_under_a_launcher(comm, system, bindings):
    os.sched_setaffinity(0, bindings[comm.rank])
    _placement.SYSTEM = system
    _placement.place_launched(comm)
    return {tuple(os.sched_getaffinity(int(thread))) for thread in os.listdir("/proc/self/task")}, where(comm)[0]


def test_another_launchers_ranks_are_bound_unless_it_has_done_so(two_nodes):
    first, last = ALLOWED[0], ALLOWED[-1]

    def launch(*bindings):
        return qfuse.run_ranks(as_under_a_launcher, 2, _placement.SYSTEM, bindings, processes=True)

    assert launch([first, last], [first, last]) == [({(first,)}, [first]), ({(last,)}, [last])]
    assert [own for _, own in launch([last], [first, last])] == [[last], [first, last]]
