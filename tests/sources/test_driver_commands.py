"""MIOpenDriver commands: each command and flag, and MIOpen's own lists of real networks' convolutions."""

import os
import re
from pathlib import Path

import pytest

from pyhipdnn import Problem
from pyhipdnn._sources import Reading, read_problems

SHARED = Path(os.environ.get("PYHIPDNN_TEST_SHARED", Path(__file__).parents[3] / "shared"))
LOGGED = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver "


def real_list(name):
    if not (path := SHARED / "data" / "miopen-driver-lines" / f"{name}.txt").exists():
        pytest.skip("MIOpen's lists are not here")
    return path


def read(command):
    return read_problems(f"./bin/MIOpenDriver {command}")


X, W, Y = "f32:100x3x32x32", "f32:32x3x3x3", "f32:100x32x30x30"
FORWARD = f"conv x={X} w={W}"
DATA = f"conv_backward_data dy={Y} w={W} x_shape=100,3,32,32"
WEIGHT = f"conv_backward_weight dy={Y} x={X} w_shape=32,3,3,3"
LRN = f"x={X} size=5 alpha=0.001"
NORM = "mean=f32:3 weight=f32:3 bias=f32:3"

COMMANDS = {
    "conv": [FORWARD, DATA, WEIGHT],
    "conv -F 1": [FORWARD],
    "conv -F 2": [DATA],
    "conv -F 4": [WEIGHT],
    "conv -F 5": [FORWARD, WEIGHT],
    "conv -F 4 --forw 1 -g 0": [FORWARD],
    "conv -F 1 --conv_stride_d 0 --dilation_d 0 --in_d 0 -Y 5": [FORWARD],
    "conv -F 1 -i 1 -V 0 -t 1 -w 2 -P 0 -s 1 -S Solver -r 1 -d a -e b -a c -D d -o 1 -C e -G 1 -N 1 -& 3": [FORWARD],
    "convfp16 -F 1 -b 1 -M 0": ["conv x=f16:100x3x32x32 w=f16:32x3x3x3 bias=f16:32"],
    "convbfp16 -F 1": ["conv x=bf16:100x3x32x32 w=bf16:32x3x3x3"],
    "conv -F 1 -M 0": [f"{FORWARD} allow_tf32=true"],
    "conv -F 1 -M 1": [FORWARD],
    "conv -F 1 -I nhwc -f NHWC -O NHWC": [f"conv x={X}:last w={W}:last"],
    "conv -F 1 -I CHWN": [f"conv x={X}:4,409600,12800,400 w={W} out={Y}"],
    "conv --out_layout NHWC": [
        f"{FORWARD} out={Y}:last",
        f"conv_backward_data dy={Y}:last w={W} x_shape=100,3,32,32 out={X}",
        f"conv_backward_weight dy={Y}:last x={X} w_shape=32,3,3,3 out={W}",
    ],
    "conv -F 6 -I NHWC -f NHWC": [
        f"conv_backward_data dy={Y} w={W}:last x_shape=100,3,32,32 out={X}:last",
        f"conv_backward_weight dy={Y} x={X}:last w_shape=32,3,3,3 out={W}:last",
    ],
    "conv -F 1 -z same -u 2": [f"{FORWARD} stride=2,1 padding=0,1"],
    "conv -F 1 -z same -H 33 -u 2 -x 4": ["conv x=f32:100x3x33x32 w=f32:32x3x3x4 stride=2,1 padding=1,1"],
    "conv -F 1 -z valid -p 3": [FORWARD],
    "conv -F 1 -z same -l 2 -p 3": [f"{FORWARD} dilation=2,1 padding=3,0"],
    "conv -F 1 -z valid -l 2 -p 3 -y 1 -x 1": [f"conv x={X} w=f32:32x3x1x1 dilation=2,1"],
    "conv -m trans -n 1 -c 4 -k 6 -H 5 -W 5 -u 2 -v 2 -p 1 -Y 1 -b 1 -z valid": [
        "conv_transpose x=f32:1x4x5x5 w=f32:4x6x3x3 bias=f32:6 stride=2 padding=1,0 output_padding=1,0",
        "conv x=f32:1x6x10x11 w=f32:4x6x3x3 stride=2 padding=1,0",
        "conv_backward_weight dy=f32:1x4x5x5 x=f32:1x6x10x11 w_shape=4,6,3,3 stride=2 padding=1,0",
    ],
    "lrn": [f"lrn {LRN} mode=within return_scale=true", f"lrn_backward dy={X} scale={X} {LRN} mode=within"],
    "lrn -F 1 -m 0": [f"lrn {LRN} mode=within"],
    "lrn -F 1 -m 1": [f"lrn {LRN}"],
    "lrnfp16 -F 2 -m cross -n 1 -c 2 -H 3 -W 4 -N 7 -A 1e-05 -B 0.5 -K 2": [
        "lrn_backward dy=f16:1x2x3x4 x=f16:1x2x3x4 scale=f32:1x2x3x4 size=7 alpha=1e-5 beta=0.5 k=2"
    ],
    "activ": [f"activation x={X} activation=relu", f"activation_backward dy={X} x={X} activation=relu"],
    "activfp16 -F 1 -n 1 -c 2 -H 3 -W 4": ["activation x=f16:1x2x3x4 activation=relu"],
    "activ -F 2 -m 8 -A -0.5": [f"activation_backward dy={X} x={X} activation=leaky_relu,negative_slope:-0.5"],
    "bnorm -F 2 -m 1 -b 1 -s 1 -r 1 -Q 0": [f"batchnorm x=f32:32x3x32x32 var=f32:3 {NORM}"],
    "bnorm -F 2 -m 1 -n 1 -D 2 -H 4 -W 5 -L NDHWC -I 1": [f"batchnorm x=f32:1x3x2x4x5:last inv_std=f32:3 {NORM}"],
    "bnorm -m 1": ["batchnorm_training x=f32:32x3x32x32 weight=f32:3 bias=f32:3"],
    "bnormfp16 -m 1 --forw 1 -b 1 -s 1 -r 1 -L NHWC": [
        "batchnorm_training x=f16:32x3x32x32:last weight=f32:3 bias=f32:3 running_mean=f32:3 running_var=f32:3"
    ],
    "bnorm -m 1 --forw 0 -b 1 -r 1 -f 3": [
        f"batchnorm_backward dy=f32:32x3x32x32 x=f32:32x3x32x32 inv_std=f32:3 {NORM} activation=relu"
    ],
    "softmax": [f"softmax x={X} axis=1", f"softmax_backward dy={X} y={X} axis=1"],
    "softmaxfp16 -F 1 -a 2 -m 0 -A 1.000000 -B 0.000000": ["log_softmax x=f16:100x3072"],
    "groupnorm": ["group_norm x=f32:32x32x14x14x14 groups=4"],
    "groupnormbfp16 -D 0 -g 8 -m 1": ["group_norm x=bf16:32x32x14x14 groups=8 weight=bf16:32 bias=bf16:32"],
    "layernorm": [f"layer_norm x={X}"],
    "layernorm -X 4x5x6 -o 1 -m 1 -e 0.01": ["layer_norm x=f32:4x5x6 weight=f32:5x6 bias=f32:5x6 axis=1,2 eps=0.01"],
    "layernormfp32 -n 4 -c 5 -W 6 -F 2 -m 0": ["layer_norm_backward dy=f32:4x5x6 x=f32:4x5x6"],
    "t5layernormfp16 -X 4x5 -F 1": ["rms_norm x=f16:4x5 weight=f16:5"],
    "bnorm -F 2 -m 1 -f 10 -x -1 -y 6 -z 0": [
        f"batchnorm x=f32:32x3x32x32 var=f32:3 {NORM} activation=clamp,lower:-1,upper:6"
    ],
    **{
        f"bnorm{suffix} -F 2 -m 1": [f"batchnorm x={dtype}:32x3x32x32 var=f32:3 {NORM}"]
        for suffix, dtype in {"fp16": "f16", "fp16fp32": "f16", "bfp16": "bf16", "bfp16fp32": "bf16"}.items()
    },
    **{
        f"activ -F 1 -m {mode} -A 2 -B 3 -G 4": [f"activation x={X} activation={activation}"]
        for mode, activation in {
            0: "identity",
            1: "sigmoid",
            2: "tanh,alpha:2,beta:3",
            3: "relu",
            4: "softplus",
            5: "abs",
            6: "rectified_power,shift:2,scale:3,exponent:4",
            7: "clamp,upper:2",
            8: "leaky_relu,negative_slope:2",
            9: "elu,alpha:2",
            10: "clamp,lower:2,upper:3",
        }.items()
    },
}


@pytest.mark.parametrize(("command", "expected"), COMMANDS.items(), ids=COMMANDS)
@pytest.mark.filterwarnings("error")
def test_command(command, expected):
    assert read(command) == [Problem.parse(line) for line in expected]


@pytest.mark.parametrize(
    "flags",
    [
        "-n 2 -c 6 -k 9 -g 3 -_ 3 -! 21 -H 22 -W 23 -@ 1 -y 2 -x 3 -$ 4 -p 5 -q 6 -# 7 -u 8 -v 9 -^ 10 -l 11 -j 12",
        "-n 2 -c 6 -k 9 -g 3 -_ 3 '-!' 21 -H '22' -W 23 -@ 1 -y 2 -x 3 \"-$\" 4 -p 5 -q 6 -\\# 7 -u 8 -v 9 -^ 10 -l 11 "
        "-j 12",
        "--batchsize 2 --in_channels 6 --out_channels 9 --group_count 3 --spatial_dim 3 --in_d 21 --in_h 22 --in_w 23 "
        "--fil_d 1 --fil_h 2 --fil_w 3 --pad_d 4 --pad_h 5 --pad_w 6 --conv_stride_d 7 --conv_stride_h 8 "
        "--conv_stride_w 9 --dilation_d 10 --dilation_h 11 --dilation_w 12",
    ],
    ids=["short", "quoted", "long"],
)
def test_each_axis_has_its_own_flags(flags):
    expected = "conv x=f32:2x6x21x22x23 w=f32:9x2x1x2x3 padding=4,5,6 stride=7,8,9 dilation=10,11,12 groups=3"
    assert read(f"conv {flags} -F 1") == [Problem.parse(expected)]


@pytest.mark.parametrize(
    ("short", "long"),
    [
        (
            "conv -m trans -_ 3 -# 4 -u 4 -v 4 -% 1 -Y 2 -X 3 -b 1 -M 0 -I NDHWC -f CDHWN",
            "conv --mode trans -_ 3 -# 4 -u 4 -v 4 --trans_output_pad_d 1 --trans_output_pad_h 2 "
            "--trans_output_pad_w 3 --bias 1 --math_type 0 --in_layout NDHWC --fil_layout CDHWN",
        ),
        ("lrn -N 3 -A 2 -B 1 -K 4 -m cross", "lrn --lrnN 3 --alpha 2 --beta 1 --lrnK 4 --mode cross"),
        ("activ -m 6 -A 2 -B 3 -G 4", "activ --mode 6 --alpha 2 --beta 3 --gamma 4"),
        (
            "bnorm -F 2 -m 1 -D 2 -L NDHWC -I 1 -f 10 -x 2 -y 3",
            "bnorm --forw 2 --mode 1 --in_d 2 --layout NDHWC --inverse_variance 1 --activ_mode 10 --activ_alpha 2 "
            "--activ_beta 3",
        ),
    ],
    ids=["conv", "lrn", "activ", "bnorm"],
)
def test_long_flags_equal_short_ones(short, long):
    assert read(short) == read(long)


def test_the_log_gives_a_grouped_transposed_convolution_the_channels_of_one_group():
    command = "conv -n 1 -c 4 -H 5 -W 5 -k 6 -y 3 -x 3 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -m trans -g 2 -F 1 -t 1"
    assert read_problems(LOGGED + command)[0].out.shape[1] == 12
    with pytest.warns(UserWarning, match="-k is read as all output channels"):
        assert read(command)[0].out.shape[1] == 6


def test_an_unknown_flag_warns():
    with pytest.warns(UserWarning, match="conv has no flag --colour; it is ignored"):
        assert read("conv --colour 1 -F 1") == [Problem.parse(FORWARD)]


@pytest.mark.parametrize(
    ("command", "operation"),
    [
        ("rnn -n 4,4", "MIOpenDriver rnn"),
        ("CBAInferfp16 -F 0 -n 1", "per-activation batch norm in a fusion"),
        ("convint8 -n 1", "MIOpenDriver convint8"),
        ("conv -Z 1 -L 4", "a vectorised layout"),
        ("conv --in_layout NCHWc4", "a vectorised layout"),
        ("convfp16 -R fp8", "convolution with cast types"),
        ("activ -m 11", "activation mode 11"),
        ("softmax -B 1", "softmax blended"),
        ("bnorm --forw 2", "per-activation batch norm"),
        ("bnorm -m 1 --forw 2 -B 1", "batch norm blended"),
    ],
)
def test_what_we_do_not_have_is_named(command, operation):
    reading = Reading([f"MIOpenDriver {command}"])
    assert not reading.problems
    assert not reading.errors
    assert f"not supported: {operation}" in reading.unsupported.lines()[0]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("conv -n eight", "-n (--batchsize) must be an integer, not 'eight'"),
        ("conv -n $N", "must be an integer, not '$N'"),
        ("conv -n 0", "-n (--batchsize) must be between 1 and"),
        ("conv -H 2147483648", "-H (--in_h) must be between"),
        ("conv -u 0", "-u (--conv_stride_h) must be between 1"),
        ("conv -p -1", "-p (--pad_h) must be between 0"),
        ("conv -F 8", "-F (--forw) must be between 0 and 7"),
        ("conv -g 2", "-g 2 must divide the 3 input and 32 output channels"),
        ("conv -H 2", "larger than the padded input"),
        ("conv -m dw", "-m (--mode) must be one of"),
        ("conv -_ 3 -I NHWC", "order of the letters NCDHW"),
        ("conv -n 1 -c", "expected a flag and its value, not '-c'"),
        ("conv -n 1 2 -c 3", "after '-n 1', expected a flag and its value"),
        ("conv -t -n", "-t has no value"),
        ("conv -n8 -c3", "'-n8' is not a flag"),
        ("conv --batchsize=8", "expected a flag and its value"),
        ("conv \u2013n 8", "expected a flag and its value"),
        ("conv -d C:\\data -n 8", "expected a flag and its value"),
        ("conv -h 28", "the height is -H"),
        ("conv" + " -n 1" * 4000, "at most 16384 characters"),
        ("lrn -A 0,001", "-A (--alpha) must be a number, not '0,001'"),
        ("lrn -K 0", "k must be positive"),
        ("lrn -F 3", "-F (--forw) must be between 0 and 2"),
        ("activ -m 8 -A nan", "must be finite"),
    ],
    ids=lambda text: text[:30],
)
def test_a_malformed_command_names_its_cause(command, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        read(command)


@pytest.mark.parametrize("rest", ["", "conv", "conv -n 8 -c 64 -H 56 -W 56 -k 6"])
def test_a_torn_line_of_the_log_is_not_completed_with_defaults(rest):
    with pytest.raises(ValueError, match="the logged command is cut off"):
        read_problems(LOGGED + rest)


@pytest.mark.parametrize(
    "name",
    [
        "Alexnet_v1_FP16_BS128",
        "Alexnet_v1_FP32_BS4",
        "Googlenet_v1_FP16_BS128",
        "Mobilenet_v1_FP32_BS4",
        "Mobilenet_v1_FP32_BS64",
        "Resnet50_v1.5_FP16_BS128",
        "Resnet50_v1.5_FP16_BS256",
        "Resnet50_v1.5_FP32_BS128",
        "Shufflenet_v2_FP16_BS128",
        "VGG16_v1_FP32_BS4",
    ],
)
@pytest.mark.filterwarnings("error")
def test_every_line_of_a_real_list_against_a_plain_reading(name):
    expected = []
    for line in real_list(name).read_text().splitlines():
        _, command, *words = line.split()
        f = {flag[2:]: int(v) if v.isdigit() else v for flag, v in zip(words[::2], words[1::2], strict=True)}
        n, c, k, g = f["batchsize"], f["in_channels"], f["out_channels"], f["group_count"]
        size, taps, pad, stride = ((f[f"{stem}_h"], f[f"{stem}_w"]) for stem in ("in", "fil", "pad", "conv_stride"))
        out = [(size[a] + 2 * pad[a] - taps[a]) // stride[a] + 1 for a in (0, 1)]
        t = {"conv": "f32", "convfp16": "f16"}[command]
        x, w = f"{t}:{n}x{c}x{size[0]}x{size[1]}", f"{t}:{k}x{c // g}x{taps[0]}x{taps[1]}"
        y = f"{t}:{n}x{k}x{out[0]}x{out[1]}:{'last' if f['out_layout'] == 'NHWC' else 'first'}"
        text = {
            1: f"conv x={x} w={w} out={y}",
            2: f"conv_backward_data dy={y} w={w} out={x} x_shape={n},{c},{size[0]},{size[1]}",
            4: f"conv_backward_weight dy={y} x={x} out={w} w_shape={k},{c // g},{taps[0]},{taps[1]}",
        }[f["forw"]]
        expected.append(Problem.parse(f"{text} stride={stride[0]},{stride[1]} padding={pad[0]},{pad[1]} groups={g}"))
    assert len(expected) >= 5
    assert read_problems(real_list(name)) == list(dict.fromkeys(expected))


def test_a_fusion_of_convolution_bias_and_activation_is_one_problem():
    assert read("CBAInfer -F 4 -n 100") == [Problem.parse(f"{FORWARD} bias=f32:32 activation=relu")]
