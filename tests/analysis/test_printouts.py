"""Dumps as firmware prints them."""

import numpy as np
import pytest

from interp.analysis import compare, trace
from interp.errors import InputError
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import GraphBuilder, quantization
from tests.analysis.support import dense_chain, interp, saved, with_shifted_bias
from tests.support.shared import shared

CHAIN = write_tflite(dense_chain())
FAULTY = trace(write_tflite(with_shifted_bias(dense_chain(), 2))).steps[0].tensors
OTHER_LINES = "W (9) wifi: beacon lost: 3\ninput size: 384\nTime for tensor 3: 17\n1234\nfeed me\n"


def spelled(value, form="{:02X}", unsigned=True):
    return [form.format(number % 256 if unsigned else number) for number in value.ravel().tolist()]


def wrapped(words, width, start="", separator=" "):
    rows = (separator.join(words[k : k + width]) for k in range(0, len(words), width))
    return "".join(f"{start.format(k * width)}{row}\n" for k, row in enumerate(rows))


LOGS = {
    "one line": lambda i, v: f"I (123) tflm: tensor {i}: {' '.join(spelled(v))}\n",
    "colours": lambda i, v: f"\x1b[0;32mI (1) t: tensor {i}: {' '.join(spelled(v))}\x1b[0m\r\n",
    "wrapped": lambda i, v: f"Tensor[{i}] (int8, 384 bytes) =\n" + wrapped(spelled(v), 16),
    "prefixed": lambda i, v: f"I (1) app: t{i}:\n" + wrapped(spelled(v), 20, "I ({}) app: "),
    "interrupted": lambda i, v: (
        f"I (1) app: tensor {i} size=384\n"
        + wrapped(spelled(v), 100, "E (5) wifi: 12 13\nI ({}) app: ")
    ),
    "headed each line": lambda i, v: wrapped(spelled(v), 32, f"tensor {i} [{{}}]: "),
    "arduino": lambda i, v: (
        f"10:02:03.456 -> tensor {i}:\n"
        + wrapped(spelled(v, "{}", False), 10, "10:02:03.457 -> ", ", ")
    ),
    "zephyr": lambda i, v: (
        f"[00:00:01.000,123] <inf> main: tensor_{i}\n"
        + wrapped(spelled(v, "{:02x}"), 8, "    ").replace("\n", " |..:.=1..\n")
    ),
    "esp-idf": lambda i, v: (
        f"I (1) app: tensor {i}\n"
        + wrapped(spelled(v), 16, "I (2) app: 0x3ffb{:04x}   ").replace(
            "\n", "  |*/......}};./*..|\r\n"
        )
    ),
    "addresses": lambda i, v: f"tensor {i}\n" + wrapped(spelled(v), 16, "{:04x}: "),
    "hexdump": lambda i, v: f"tensor {i}\n" + wrapped(spelled(v), 16, "{:08x}  "),
    "unbroken": lambda i, v: f"tensor {i}: {wrapped(spelled(v), 50, '', '')}",
    "widened": lambda i, v: (
        f"tensor {i}: " + " ".join(f"{number % 2**32:02X}" for number in v.ravel().tolist()) + "\n"
    ),
    "unsigned": lambda i, v: f"[  12.5] tensor {i}: {' '.join(spelled(v, '{}'))}\n",
    "numpy": lambda i, v: f"tensor {i}: {np.array2string(v, threshold=10**6)}\n",
    "column": lambda i, v: f"tensor {i}:\n{wrapped(spelled(v, '{}', False), 1)}tensor 99 done\n",
    "by name": lambda i, v: f"{f'layer{i // 3 - 1}/out:0' if i else 'x'}: {v.ravel().tolist()}\n",
    "by node": lambda i, v: (
        f"{f'node {i // 3 - 1} output' if i else 'Input'}: {v.ravel().tolist()}\n"
    ),
    "c": lambda i, v: (
        f"/* 1, 2\n3 */ static const int8_t g_tensor_{i}_data[384] = {{ // 4\n"
        + wrapped(spelled(v, "0x{:02x},"), 12, "  ")
        + "};\nconst int size = 384;\nconst char weights[] = {\n1, 2};\n"
    ),
}


def against(path, model=CHAIN, inputs=None):
    return compare(model, inputs, against=path, backend="numpy")


def assert_the_fault_is_found(result):
    assert result.blamed == (2,)
    assert [node.total.elements for node in result.nodes] == [384] * 5


@pytest.mark.parametrize("form", LOGS)
def test_a_log_with_other_lines(tmp_path, form):
    text = OTHER_LINES.join(["", *(LOGS[form](*pair) for pair in FAULTY.items()), ""])
    (tmp_path / "capture").write_bytes(b"\xfe\x00\x8c boot\n" + text.encode())
    assert_the_fault_is_found(against(tmp_path / "capture"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("{}.txt", lambda v: "Values of the layer\n\n" + wrapped(spelled(v, "{}", False), 1)),
        ("tensor_{}.CSV", lambda v: wrapped(spelled(v, "{:.1f}", False), 24, "", ";")),
        ("{}.hex", lambda v: wrapped(spelled(v), 16)),
        ("{}.h", lambda v: f"const int8_t golden[] = {{{','.join(spelled(v, '{}', False))}}};"),
    ],
)
def test_a_text_file_for_each_tensor(tmp_path, name, spell, encoding):
    for index, value in FAULTY.items():
        (tmp_path / name.format(index)).write_text(spell(value), encoding)
    assert_the_fault_is_found(against(tmp_path))


def reversal(dtype, scale=None):
    builder = GraphBuilder()
    held = scale and quantization(scale, -3)
    x, y = builder.input((4,), dtype, held), builder.tensor((4,), dtype, held)
    builder.node("REVERSE_V2", [x, builder.constant(np.int32([0]))], [y])
    return write_tflite(builder.model(y))


@pytest.mark.parametrize(
    ("dtype", "values", "text"),
    [
        (DType.INT16, [1, -2, 300, 4], "01 00 FE FF 2C 01 04 00"),
        (DType.INT16, [1, -2, 300, 4], "0001 FFFE 012C 0004"),
        (DType.INT16, [1, -2, 300, 4], "1 fffffffe 12c 4"),
        (DType.INT16, [1, -2, 300, 4], "1, 0, 254, 255, 44, 1, 4, 0"),
        (DType.INT16, [10, 20, 30, 40], "10 20 30 40 ..."),
        (DType.FLOAT32, [1, -2, 0.75, 0], "3F800000 C0000000 3F400000 00000000"),
        (DType.FLOAT32, [1, -2, 0.75, 0], "{1.f, -2.0f, 7.5e-1f, 0}"),
        (DType.FLOAT32, [1, -2, 0.75, 0], "1.0*2^0 -1.0*2^1 1.5*2^-1 0.0*2^0"),
        (DType.FLOAT32, [1.004, -2, 0.333, 0], "1.00 -2.00 0.33 0.00"),
        (DType.FLOAT32, [1.5, -2, 0.75, 0], "1,5;-2,0;0,75;0,0"),
        (DType.INT8, [-3, 1, -8, 7], "0.000 1.000 -1.250 2.500"),
    ],
)
def test_numbers_of_each_type(tmp_path, dtype, values, text):
    model = reversal(dtype, 0.25 if dtype is DType.INT8 else None)
    (tmp_path / "log.txt").write_text(f"Output: {text}\n")
    given = np.array(values[::-1], dtype.numpy)
    result = against(tmp_path / "log.txt", model, given)
    assert (result.verdict, result.outputs[0].difference.elements) == ("agree", 4)
    assert not against(tmp_path / "log.txt", model, given + 1).agrees


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("output: 10 20 30 40", "line 1: 10 20 30 40 could be hexadecimal or decimal"),
        ("\noutput: 1 2 3 4 5", "line 2: it has 5 int8 values"),
        ("output: 1 2 3 400", "from 1 to 400"),
        ("output: 0.1 0.2 0.3 0.4", "print the stored integers"),
        ("hello", "nothing in it matches"),
    ],
)
def test_what_cannot_be_read_is_refused_by_cause(tmp_path, text, message):
    (tmp_path / "log.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        against(tmp_path / "log.txt", reversal(DType.INT8, 0.25), np.zeros(4, np.int8))


def test_a_log_of_several_invokes_that_ends_half_way(tmp_path):
    lines = ["input: 1 2 3 4", *(f"output[{k}] = {4 - k}" for k in range(4))]
    lines += ["input: 5 6 7 8", "output: 8 7 6 0", "input: 9 9"]
    (tmp_path / "log.txt").write_text("\n".join(lines))
    result = against(tmp_path / "log.txt", reversal(DType.INT8))
    assert (result.steps, result.nodes[0].own.first.step) == (2, 1)
    assert "Left out the last step" in result.notes[0]


def test_nodes_after_a_tensor_that_is_wrong_and_seen_in_part_are_not_blamed(tmp_path):
    for index, value in FAULTY.items():
        value.ravel()[: 10 if index else None].tofile(tmp_path / f"{index}.bin")
    result = against(tmp_path)
    assert (result.blamed, result.nodes[2].own.elements) == ((2,), 10)
    assert "only the first 10 values" in result.notes[-1]


@pytest.fixture
def offset_input(tmp_path):
    """A layer whose input's zero point is -40, values for it, and what a device makes of them."""
    rng, builder = np.random.default_rng(0), GraphBuilder()
    x = builder.input((4, 16), DType.INT8, quantization(0.02, -40), name="x")
    weights = builder.constant(rng.integers(-127, 128, (16, 16)), DType.INT8, quantization(0.002))
    y = builder.tensor((4, 16), DType.INT8, quantization(0.03))
    builder.node("FULLY_CONNECTED", [x, weights, None], [y])
    model = saved(builder.model(y), tmp_path / "model.tflite")
    given = rng.integers(-128, 128, (4, 16), np.int8)
    fed = (given.astype(int) + 40).clip(-128, 127).astype(np.int8)
    return model, given, fed, trace(model, fed, arithmetic="micro").steps[0].tensors[y]


@pytest.mark.parametrize("shows_input", [True, False])
def test_a_forgotten_input_zero_point_is_recognised(offset_input, tmp_path, shows_input):
    model, given, fed, output = offset_input
    np.savez(tmp_path / "dump.npz", output=output, **({"input": fed} if shows_input else {}))
    result = against(tmp_path / "dump.npz", model, given)
    assert result.causes[0].kind == "input_zero_point"
    assert "takes it to be 0 for 'x', but it is -40" in result.causes[0].text


def kws(dump, *flags, status=1):
    model, path = shared("corpus/mlperf_kws_int8.tflite"), shared(f"firmware/dumps/{dump}")
    return interp(
        "compare", model, "--against", path, "--backend", "numpy", *flags, status=status
    ).stdout


@pytest.mark.parametrize("dump", ["raw", "serial.log", "decimal", "c_arrays", "first_64_values"])
def test_the_error_planted_in_a_real_run_is_found(dump):
    output = kws(dump)
    assert "The first to differ is node 3 (DEPTHWISE_CONV_2D)" in output
    assert "No other node differs" in output
    assert "rounding" not in output


def test_with_only_input_and_output_no_node_is_blamed():
    assert "No node can be blamed" in kws("input_and_output")


def test_cmsis_nn_equals_tflite_micro():
    assert "agree exactly on the 9 nodes" in kws("cmsis_nn", "--arithmetic", "micro", status=0)


def test_cmsis_nns_single_rounding_is_named():
    output = kws("cmsis_nn_single_rounding")
    assert "use --arithmetic cmsis-nn-single" in output
    assert "xnnpack" not in output
    assert "agree exactly" in kws(
        "cmsis_nn_single_rounding", "--arithmetic", "cmsis-nn-single", status=0
    )
