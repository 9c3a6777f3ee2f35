"""The whole MIOpen engine, over a stand-in library that computes on host memory and enforces MIOpen's rules."""

import ctypes
import gc
import threading
import warnings
from types import SimpleNamespace

import pytest
import vendor_problems
from host_as_amd import HostAsAMD
from vendor_problems import check_each

from pyhipdnn._accuracy.case import Case
from pyhipdnn._core import errors as errors
from pyhipdnn._core.errors import Declined, FallbackWarning, NotSupportedError, Unavailable
from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import cpu
from pyhipdnn._engines.registry import engines
from pyhipdnn._engines.vendor import MIOpen, miopen_api
from pyhipdnn._planning.choice import choose

CONV = "conv x=f32:2x4x7x6 w=f32:6x4x3x3"
BATCH_NORM = "batchnorm x=f32:2x7x5x3 mean=f32:7 weight=f32:7 bias=f32:7"
MIOPEN_ONLY = [
    "lrn x=f32:2x7x5x3:last size=5 return_scale=true",
    "lrn x=f32:2x3x6x5:last size=3 mode=within",
    "lrn_backward dy=f32:2x3x6x5 x=f32:2x3x6x5 size=4 mode=within",
    "activation x=f32:999 activation=rectified_power,shift:1,scale:0.5,exponent:1.5",
    *vendor_problems.activations(["elu,alpha:0.7", "softplus"], ["f32"]),
    *vendor_problems.activations(
        ["identity", "relu", "abs", "sigmoid", "tanh,alpha:0.5,beta:3", "leaky_relu", "clamp,upper:1.1"], ["f32", "f16"]
    ),
]
AMD = HostAsAMD()


@pytest.fixture
def install(installations, monkeypatch):
    """Registers a fresh engine over one release."""

    def install(release):
        monkeypatch.setenv("ROCM_PATH", str(installations[release]))
        monkeypatch.setitem(engines(), "miopen", MIOpen())
        return engines()["miopen"]

    monkeypatch.setattr(errors, "_warned", set())
    return install


@pytest.fixture
def engine(install):
    return install("newer")


def variable(engine, name, kind=ctypes.c_int):
    return kind.in_dll(engine.library().dll, name)


def named(engine, text, device=AMD):
    return {candidate.name: candidate for candidate in engine.candidates(Problem.parse(text), device)}


def run_once(candidate, text, device=AMD):
    result = Case(Problem.parse(text), device).check(candidate)
    assert result.ok, result.message


@pytest.mark.parametrize("text", vendor_problems.CONVOLUTIONS + vendor_problems.OTHERS + MIOPEN_ONLY)
def test_every_candidate_gives_the_references_numbers(engine, text):
    problem = Problem.parse(text)
    candidates = engine.candidates(problem, AMD)
    assert len(check_each(candidates, problem, AMD)) == len(candidates)


@pytest.mark.parametrize("text", [CONV, *(text for text in vendor_problems.OTHERS if text.startswith("batchnorm"))])
def test_a_release_without_the_newer_calls_gives_them_too(install, text, capfd):
    engine, problem = install("older"), Problem.parse(text)
    assert len(engine.library().missing) == len(miopen_api.MIOpenLibrary.OPTIONAL)
    assert not any("fused" in name for name in check_each(engine.candidates(problem, AMD), problem, AMD))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("spread", ["var", "inv_std"])
def test_the_newer_batch_norm_calls_need_no_temporary(install, spread):
    text = f"{BATCH_NORM} {spread}=f32:7 activation=clamp,lower:-0.5,upper:1"
    fused = named(install("newer"), text)["spatial-fused"]
    assert (fused.workspace_size, fused.kernels) == (0, ())
    run_once(fused, text)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("conv x=f64:2x4x7x6 w=f64:6x4x3x3", "no float64"),
        ("conv x=f32:0x4x7x6 w=f32:6x4x3x3", "empty"),
        ("conv x=f16:1x4096x1024x1024 w=f16:1x4096x1x1", "32 bits"),
        ("conv x=f32:1x2x3x4 w=f32:3x2x2x2 stride=1073741824,1 padding=1073741824,0", "past 32 bits"),
        ("max_pool x=f32:1x2x3x4 window=2 stride=1073741824", "past 32 bits"),
        ("activation x=f16:2147483648 activation=relu", "32 bits"),
        ("activation x=bf16:8 activation=relu", "bfloat16"),
        ("activation x=f16:8 activation=softplus", "float16 softplus"),
        ("activation x=f32:8 activation=gelu", "gelu"),
        ("convert x=f16:8 out=f32:8", "does not convert"),
        ("activation x=f32:8 activation=softplus,beta:2", "beta=2"),
        ("activation x=f32:8 activation=clamp,upper:6,negative_slope:0.1", "negative_slope"),
        ("activation_backward dy=f32:8 x=f32:8 activation=rectified_power", "leaves dy out"),
        ("softmax x=f16:2x8", "sums in float32"),
        ("layer_norm x=f32:2x8", "no layer_norm"),
        ("max_pool x=bf16:2x3x8 window=2", "bfloat16 pooling"),
        ("max_pool x=f32:2x3x8 window=2 dilation=2", "dilation"),
        ("max_pool x=f32:2x3x9 window=2 ceil_mode=true", "beyond the padding"),
        ("max_pool x=f32:2x3x8 window=2 return_indices=true", "indices"),
        ("lrn x=bf16:2x7x5x3 size=5", "bfloat16 LRN"),
        ("lrn x=f16:2x7x5x3 size=5 return_scale=true", "returns the scale"),
        ("lrn x=f32:2x7x5x3 size=4 convention=torch", "even window"),
        ("lrn_backward dy=f32:2x3x5x3 x=f32:2x3x5x3 size=5", "fewer channels"),
        ("lrn_backward dy=f32:2x3x5x3 x=f32:2x3x5x3 size=11 mode=within", "above 9"),
        (f"{BATCH_NORM} var=f64:7", "var in float32"),
    ],
)
def test_each_limit_is_a_stated_reason(engine, text, reason):
    with pytest.raises(Declined, match=reason):
        named(engine, text)


def test_another_kind_of_device_is_no_cause_for_a_warning_and_loads_nothing(monkeypatch):
    monkeypatch.setattr(miopen_api.MIOpenLibrary, "_locate", pytest.fail)
    with pytest.raises(Declined, match="only on AMD GPUs") as raised:
        named(MIOpen(), CONV, cpu())
    assert not isinstance(raised.value, Unavailable)


def test_estimates_keep_miopens_order_and_dense_data_is_not_copied(engine):
    found = named(engine, CONV)
    own = ["first-implicitgemm107", "first-winograd84", "first-direct85"]
    assert sorted(own, key=lambda name: found[name].estimate) == own
    assert min(found, key=lambda name: found[name].estimate) == own[0]
    assert [found[name].transforms for name in own] == [False, True, False]
    assert not any(found[name].kernels for name in own)
    assert found["last-implicitgemm107"].kernels


def test_deterministic_reaches_miopen(engine):
    found = named(engine, f"{CONV} deterministic=true")
    assert all(candidate.deterministic for candidate in found.values())
    assert "first-implicitgemm107" not in found
    assert not named(engine, CONV)["first-implicitgemm107"].deterministic


@pytest.mark.parametrize(("allowed", "math_type"), [("true", "miopenMathDefault"), ("false", "miopenMathPedantic")])
def test_tf32_is_off_unless_allowed(engine, allowed, math_type):
    run_once(named(engine, f"{CONV} allow_tf32={allowed}")["first-direct85"], CONV)
    assert variable(engine, "math_type").value == miopen_api.NEWER_CONSTANTS[math_type]


def test_a_workspace_limit_leaves_the_solution_that_needs_none(engine):
    assert choose(Problem.parse(f"{CONV} workspace_limit=0"), AMD, "miopen").cost.candidate.name == "first-direct85"


@pytest.mark.parametrize(
    "text",
    [
        "conv x=f32:3x4x7x6 w=f32:5x4x3x3",
        "conv_backward_data dy=f32:3x5x5x4 w=f32:5x4x3x3 x_shape=3,4,7,6",
        "conv_backward_weight dy=f32:3x5x5x4 x=f32:3x4x7x6 w_shape=5,4,3,3",
    ],
)
@pytest.mark.parametrize("release", ["older", "newer"])
def test_only_a_search_runs_find_and_its_result_lasts(install, release, text):
    engine = install(release)
    finds = variable(engine, "finds").value
    assert "first-implicitgemm137" not in named(engine, text)
    choose(Problem.parse(text), AMD)
    assert variable(engine, "finds").value == finds
    engine.search(Problem.parse(text), AMD)
    assert variable(engine, "policy_in_find").value == (3 if release == "newer" else 1)
    assert variable(engine, "policy_now").value == 1
    run_once(named(install(release), text)["first-implicitgemm137"], text)


@pytest.mark.parametrize("deterministic", ["false", "true"])
def test_a_search_measures_every_solution_whatever_the_database_holds(engine, deterministic):
    measured = variable(engine, "measured_finds").value
    engine.search(Problem.parse(f"conv x=f32:5x4x7x6 w=f32:5x4x3x3 deterministic={deterministic}"), AMD)
    assert variable(engine, "measured_finds").value == measured + 2  # one for each layout


def test_a_failed_search_restores_the_policy_and_keeps_the_heuristics(engine, monkeypatch):
    monkeypatch.setattr(variable(engine, "find_fails"), "value", 1)
    assert {candidate.name for candidate in engine.search(Problem.parse(CONV), AMD)} == named(engine, CONV).keys()
    assert (variable(engine, "policy_in_find").value, variable(engine, "policy_now").value) == (3, 1)


def test_work_goes_on_the_callers_stream_which_is_set_only_when_it_changes(engine):
    device = HostAsAMD()
    candidate = named(engine, CONV, device)["first-direct85"]
    changes = variable(engine, "stream_changes").value
    for address in (2**40, 2**40, 64):
        device.current_stream = SimpleNamespace(ptr=address)
        run_once(candidate, CONV, device)
        assert variable(engine, "stream_of_last_run", ctypes.c_void_p).value == address
    assert variable(engine, "stream_changes").value == changes + 2


def test_each_thread_and_device_has_a_handle_and_ended_threads_pass_theirs_on(engine):
    made = variable(engine, "handles_made").value
    candidate, together, results = named(engine, CONV)["first-implicitgemm107"], threading.Barrier(3), []

    def work():
        results.append(Case(Problem.parse(CONV), AMD).check(candidate).ok)
        together.wait(60)

    for _ in range(2):
        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert results == [True] * 6
    assert variable(engine, "handles_made").value == made + 4
    named(engine, CONV, HostAsAMD(index=1))
    assert variable(engine, "handles_made").value == made + 5


def test_descriptors_live_as_long_as_their_plan(engine):
    gc.collect()
    alive = variable(engine, "descriptors_alive").value
    run = named(engine, CONV)["first-direct85"].prepare()
    gc.collect()
    assert variable(engine, "descriptors_alive").value > alive
    del run
    gc.collect()
    assert variable(engine, "descriptors_alive").value == alive


def chosen_with_one_warning(text, device, cause):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        candidate, _ = (choose(Problem.parse(text), device).cost.candidate for _ in range(2))
    assert [(w.category, cause in str(w.message)) for w in caught] == [(FallbackWarning, True)]
    run_once(candidate, text, device)
    return candidate


@pytest.mark.parametrize(
    "text",
    [
        "activation x=f32:5x7 activation=relu",
        "lrn x=f32:2x7x5x3:last size=5",
        "lrn_backward dy=f32:2x7x5x3 x=f32:2x7x5x3 size=5",
        "batchnorm x=f32:2x7x5x3:last mean=f32:7 inv_std=f32:7 residual=f32:2x7x5x3 activation=relu",
        f"{CONV} bias=f32:6",
        "conv x=f16:2x4x7x6:last w=f16:6x4x2x2 bias=f16:6 padding=same activation=relu",
    ],
)
@pytest.mark.parametrize("release", ["older", "newer"])
def test_without_numba_hip_miopen_runs_what_it_can(install, release, text):
    install(release)
    assert chosen_with_one_warning(text, HostAsAMD(has_compiler=False), "numba-hip is not installed").engine == "miopen"


def test_without_numba_hip_a_plain_convolution_is_no_fallback_and_gelu_names_both_causes(engine):
    device = HostAsAMD(has_compiler=False)
    assert choose(Problem.parse("conv x=f32:8x64x28x28 w=f32:64x64x3x3"), device).cost.candidate.engine == "miopen"
    with pytest.raises(NotSupportedError, match=r"(?s)numba-hip is not installed.*MIOpen has no Activation\('gelu'\)"):
        choose(Problem.parse("activation x=f32:8 activation=gelu"), device)


def test_without_miopen_the_handwritten_kernels_run(engine, monkeypatch):
    monkeypatch.setattr(miopen_api, "SONAME", "libMIOpen-that-is-not-there.so.1")
    assert choose(Problem.parse("activation x=f32:5x7 activation=relu"), AMD).cost.candidate.engine == "numba"
    assert chosen_with_one_warning(CONV, AMD, "libMIOpen-that-is-not-there.so.1").engine == "numba"
    with pytest.raises(NotSupportedError, match="install ROCm's miopen-hip"):
        choose(Problem.parse(CONV), AMD, "miopen")


@pytest.mark.parametrize("text", vendor_problems.CONVOLUTIONS)
def test_the_kernels_that_candidates_need_are_known_without_the_library(engine, text):
    unloaded = MIOpen()
    unloaded.library = pytest.fail
    needed = {kernel for candidate in named(engine, text).values() for kernel in candidate.kernels}
    assert needed <= set(unloaded.helper_kernels(Problem.parse(text), AMD))
