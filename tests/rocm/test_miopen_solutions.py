"""Which of MIOpen's solutions runs and what it declares, for lists that the stand-in is told to give."""

import ctypes
import dataclasses

import pytest
from host_as_amd import HostAsAMD
from vendor_problems import check_each

from pyhipdnn._accuracy.case import Case
from pyhipdnn._core.problem import Problem
from pyhipdnn._engines.registry import engines
from pyhipdnn._engines.vendor import MIOpen
from pyhipdnn._engines.vendor.miopen_api import ALGORITHMS, Solution
from pyhipdnn._planning.choice import choose, survey

AMD = HostAsAMD()
ALGORITHM_NUMBERS = {name: number for number, name in ALGORITHMS.items()}


def layer(direction, dtype="f16", *, batch=2, channels=32, filters=4):
    x, w, y = f"{batch},{channels},5,4", f"{filters},{channels},3,3", f"{batch},{filters},3,2"
    tx, tw, ty = (f"{dtype}:{shape.replace(',', 'x')}" for shape in (x, w, y))
    return {
        "forward": f"conv x={tx} w={tw}",
        "data": f"conv_backward_data dy={ty} w={tw} x_shape={x}",
        "weight": f"conv_backward_weight dy={ty} x={tx} w_shape={w}",
    }[direction]


@pytest.fixture
def engine(installations, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(installations["newer"]))
    monkeypatch.setitem(engines(), "miopen", MIOpen())
    return engines()["miopen"]


@pytest.fixture
def give(engine):
    """`give(gemm102=10)` makes the stand-in list that solution, with that many milliseconds."""
    lists = (Solution * 8 * 2 * 2).in_dll(engine.library().dll, "given_solutions")

    def give(*, float32=(False, True), last=(False, True), **milliseconds):
        solutions = []
        for name, time in milliseconds.items():
            method = name.rstrip("0123456789")
            workspace = 1024 if method == "gemm" else 0
            solutions.append(Solution(time, workspace, int(name.removeprefix(method)), ALGORITHM_NUMBERS[method]))
        for dtype in float32:
            for layout in last:
                lists[dtype][layout] = (Solution * 8)(*solutions)

    yield give
    ctypes.memset(lists, 0, ctypes.sizeof(lists))


def offered(text, device=AMD):
    return {candidate.name: candidate for candidate in survey(Problem.parse(text), device, "miopen").candidates}


def chosen(text, device=AMD):
    return choose(Problem.parse(text), device, "miopen").cost.candidate


@pytest.mark.parametrize(
    ("name", "text", "departs"),
    [
        *[
            (name, layer(direction, dtype), dtype in dtypes)
            for name, direction, dtypes in [
                ("gemm91", "forward", ()),
                ("gemm96", "data", ()),
                ("gemm97", "data", ("f16", "bf16")),
                ("gemm101", "weight", ("f16", "bf16")),
                ("gemm102", "weight", ("f16", "bf16")),
                ("implicitgemm72", "weight", ()),
                ("implicitgemm107", "forward", ("f16",)),
                ("implicitgemm108", "data", ("f16",)),
                ("implicitgemm110", "weight", ("f16",)),
                ("implicitgemm137", "forward", ()),
                ("implicitgemm155", "data", ("f16", "bf16")),
                ("implicitgemm156", "weight", ("f16", "bf16")),
                ("direct11", "forward", ("f16",)),
                ("direct24", "weight", ("f16", "bf16")),
            ]
            for dtype in ("f16", "bf16", "f32")
        ],
        ("gemm102", layer("weight", batch=1), False),
        ("implicitgemm107", layer("forward", channels=48), False),
        ("implicitgemm107", layer("forward", filters=5), False),
        ("implicitgemm110", layer("weight", channels=3), False),
        ("implicitgemm156", layer("weight", filters=5), False),
    ],
)
def test_just_the_solutions_that_can_sum_in_16_bits_depart(give, name, text, departs):
    give(**{name: 10})
    candidate = offered(text)[f"first-{name}"]
    assert (bool(candidate.departures), candidate.extra_roundings > 0) == (departs, departs)


def test_miopens_switch_for_float32_sums_lifts_the_departure(give, monkeypatch):
    monkeypatch.setenv("MIOPEN_DEBUG_CONV_IMPLICIT_GEMM_ASM_PK_ATOMIC_ADD_FP16", "0")
    give(implicitgemm110=10, direct87=1000)
    assert chosen(layer("weight")).name == "first-implicitgemm110"


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_sums_in_16_bits_need_their_declared_allowance_and_keep_to_it(give, dtype):
    give(gemm102=10)
    text = layer("weight", dtype, batch=32)
    candidate, case = offered(text)["first-gemm102"], Case(Problem.parse(text), AMD)
    assert case.check(candidate).ok
    assert not case.check(dataclasses.replace(candidate, extra_roundings=0, rounds_partial_sums=False)).ok


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("implicitgemm107", layer("forward") + " bias=f16:4 activation=relu"),
        ("gemm97", layer("data", "bf16")),
        ("gemm102", layer("weight", batch=32)),
    ],
)
def test_float32_runs_rather_than_a_departure_or_a_naive_solution(give, name, text):
    give(**{name: 10}, direct87=1000)
    candidate, problem = chosen(text), Problem.parse(text)
    assert (candidate.name, candidate.departures) == (f"first-float32-{name}", ())
    check_each([candidate], problem, AMD)
    assert set(candidate.kernels) <= set(MIOpen().helper_kernels(problem, AMD))


def test_float32_is_offered_after_a_change_of_layout_too(give):
    give(last=[True], direct87=1000)
    give(last=[False], gemm102=10, direct18=20, direct19=30, direct24=40, direct87=1000)
    text = "conv_backward_weight dy=f16:2x4x3x2:last x=f16:2x32x5x4:last w_shape=4,32,3,3"
    assert chosen(text).name.startswith("first-float32-")


def test_a_fast_16_bit_solution_that_keeps_our_promises_beats_float32(give):
    give(gemm102=14.3, implicitgemm110=500, direct87=1000)
    assert (
        chosen("conv_backward_weight dy=bf16:8x64x28x28 x=bf16:8x64x30x30 w_shape=64,64,3,3").name
        == "first-implicitgemm110"
    )


def test_a_search_times_the_float32_solutions_where_they_may_run(engine, give):
    give(implicitgemm110=10)
    finds = ctypes.c_int.in_dll(engine.library().dll, "finds")
    for dtype, expected in (("bf16", 2), ("f16", 4)):
        before = finds.value
        engine.search(Problem.parse(layer("weight", dtype)), AMD)
        assert finds.value - before == expected


@pytest.mark.parametrize(
    ("arch", "text", "departs"),
    [
        ("gfx90a", layer("data"), True),
        ("gfx90a", layer("weight"), True),
        ("gfx90a", layer("forward"), False),
        ("gfx90a", layer("data", "bf16"), False),
        ("gfx942", layer("data"), False),
    ],
)
def test_small_float16_gradients_vanish_on_gfx90a(give, arch, text, departs):
    give(winograd84=10, direct86=1000)
    found = offered(text, HostAsAMD(arch=arch))
    assert any("vanish" in departure for departure in found["first-winograd84"].departures) == departs
    assert ("first-float32-winograd84" in found) == departs
    assert not found["first-direct86"].departures


@pytest.mark.parametrize(
    "milliseconds",
    [
        {"direct85": 10, "winograd84": 20},
        {"implicitgemm137": -1, "direct85": -2, "winograd84": -3},
        {"implicitgemm137": 10, "direct85": 20, "winograd84": 30},
        {"implicitgemm137": 0.02, "winograd84": 900.5, "direct85": -2},
        {"gemm91": 14.3, "direct85": 1000, "winograd84": -2},
    ],
)
def test_a_naive_solution_never_wins_on_an_estimate(give, milliseconds):
    give(**milliseconds)
    found = {name: c.estimate for name, c in offered(layer("forward", "f32")).items() if not name.endswith("alone")}
    assert found["first-direct85"] > max(seconds for name, seconds in found.items() if "direct85" not in name)


def test_measured_times_are_the_estimates_and_may_favour_a_naive_solution(give):
    give(direct85=0.0312, implicitgemm137=0.25)
    found = offered(layer("forward", "f32"))
    assert [found[name].estimate for name in ("first-direct85", "first-implicitgemm137")] == pytest.approx(
        [31.2e-6, 250e-6]
    )


@pytest.mark.parametrize(
    ("name", "direction", "is_kept"),
    [
        ("implicitgemm107", "forward", False),
        ("implicitgemm137", "forward", True),
        ("implicitgemm155", "data", False),
        ("implicitgemm156", "weight", False),
        ("gemm102", "weight", True),
    ],
)
def test_a_listed_solution_with_atomic_additions_is_not_taken_for_deterministic(give, name, direction, is_kept):
    give(**{name: 10}, direct85=1000)
    assert (f"first-{name}" in offered(layer(direction, "f32") + " deterministic=true")) == is_kept


def test_a_deterministic_call_does_not_reuse_what_an_ordinary_one_prepared(engine, give):
    give(gemm91=10)
    for wanted in (False, True, False):
        text = layer("forward", "f32") + " deterministic=true" * wanted
        assert Case(Problem.parse(text), AMD).check(chosen(text)).ok
        assert ctypes.c_int.in_dll(engine.library().dll, "last_run_was_deterministic").value == wanted
