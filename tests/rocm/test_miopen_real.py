"""The real libMIOpen, over a stand-in for the HIP runtime: it checks our descriptors and answers, but runs nothing."""

import json
import re
from pathlib import Path

import pytest
import vendor_problems

from pyhipdnn._ops.conv.problem import Conv, ConvBackwardData, ConvBackwardWeight
from pyhipdnn._sources import read_problems

CHILD = Path(__file__).parent / "children/miopen_queries.py"
UNKNOWN_ERROR = 7


def with_gradients(problem):
    geometry = {name: getattr(problem, name) for name in ("stride", "padding", "dilation", "groups")}
    return [
        problem,
        ConvBackwardData(dy=problem.out, w=problem.w, x_shape=problem.x.shape, **geometry),
        ConvBackwardWeight(dy=problem.out, x=problem.x, w_shape=problem.w.shape, **geometry),
    ]


def ask(rocm, home, *arguments, **variables):
    finished = rocm.run_with("miopen", CHILD, *map(str, arguments), HOME=home, TMPDIR=home, **variables)
    return json.loads(finished.stdout), finished.stderr


@pytest.mark.parametrize(("arch", "dtype"), [("gfx942", "f32"), ("gfx90a", "f16"), ("gfx1100", "bf16")])
def test_it_has_solutions_for_every_convolution_of_the_suites(rocm, tmp_path, arch, dtype):
    """The engine also makes MIOpen compute each output's shape, and would decline if it differed from ours."""
    layers = [p for p in read_problems(["alexnet", "googlenet", "resnet50", "mobilenet"]) if isinstance(p, Conv)]
    texts = {re.sub(r"=b?f\d\d:", f"={dtype}:", str(p)) for layer in layers for p in with_gradients(layer)}
    answers, log = ask(rocm, tmp_path, *texts, *vendor_problems.CONVOLUTIONS, STAND_IN_ARCH=arch)
    assert len(answers) > 200
    assert {text: answer for text, answer in answers.items() if isinstance(answer, str)} == {}
    assert "MIOpen Error" not in log
    for answer in answers.values():
        assert {name.partition("-")[0] for name in answer} == {"first", "last"}
        assert all(0 < estimate < 1e4 for _, estimate in answer.values())
    assert any(workspace for answer in answers.values() for workspace, _ in answer.values())


def test_its_measurements_become_estimates_and_its_guesses_do_not(rocm, tmp_path):
    text = "conv x=f32:8x64x28x28 w=f32:64x64x3x3 padding=1"
    answers, log = ask(rocm, tmp_path, text, STAND_IN_ARCH="gfx942", MIOPEN_LOG_LEVEL=5)
    gemm, naive = (answers[text][name][1] for name in ("first-gemm91", "first-direct85"))
    assert naive > 30 * gemm  # MIOpen's guesses differ by a factor of 26

    database = Path(re.search(r'"([^"]+\.ufdb\.txt)"', log)[1])
    key = "64-28-28-3x3-64-28-28-8-1x1-1x1-1x1-0-NCHW-FP32-F"
    database.write_text(f"{key}=GemmFwdRest:0.0625,1806336,miopenConvolutionFwdAlgoGEMM\n")
    answers, _ = ask(rocm, tmp_path, text, STAND_IN_ARCH="gfx942")
    assert answers[text]["first-gemm91"][1] == pytest.approx(62.5e-6)


def test_every_other_call_passes_its_checks_and_reaches_the_kernel_build(rocm, tmp_path):
    texts = [
        *(text for text in vendor_problems.OTHERS if "mean=f16" not in text),
        *vendor_problems.activations(["tanh", "clamp,upper:6"], ["f32", "f16"]),
        "lrn x=f32:2x3x9x8 size=3 mode=within return_scale=true",
    ]
    answers, log = ask(rocm, tmp_path, "--run", *texts)
    failed = [(name, status) for calls in answers.values() for name, status in calls if status]
    assert all(any(status for _, status in calls) for calls in answers.values())
    assert {status for _, status in failed} == {UNKNOWN_ERROR}
    errors = re.findall("MIOpen Error: .*", log)
    assert len(errors) == len(failed)
    assert [error for error in errors if "hipoc_program.cpp" not in error] == []
