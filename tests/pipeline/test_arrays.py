"""Arrays in files, their values, and how files are matched to inputs and classes to labels."""

import gc
import io
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from interp import InputError, Interpreter
from interp.graph import DType
from interp.graph.builder import quantization
from interp.pipeline import Failure, Preparation, run_files
from interp.pipeline.saving import saving
from tests.pipeline.helpers import echo, fed, refusal, results

GRID = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
MODEL = echo(GRID.shape)
QUANTISED = echo((4,), dtype=DType.INT8, quantization=quantization(0.5, 10))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    with open(name, "wb") as file:
        file.write(content)
    return name


def npy(array, name="a.npy"):
    np.save(name, array)
    return name


@pytest.mark.parametrize(
    "array",
    [GRID, GRID[0], GRID[..., None], GRID.ravel(), GRID.astype(">i8"), np.asfortranarray(GRID)],
)
def test_npy_layouts(array):
    assert_array_equal(fed(MODEL, npy(array)), [GRID])


def test_other_containers():
    np.savez_compressed("one.npz", anything=GRID)
    np.savez("named.npz", other=-GRID, x=GRID)
    files = [write("a.json", b"[[0,1,2],[3,4,5.0]]"), write("a.bin", GRID.tobytes()), GRID]
    assert_array_equal(fed(MODEL, "one.npz", "named.npz", *files), [GRID] * 5)


@pytest.mark.parametrize("shape", [(2, 1, 2, 3), (2, 2, 3), (2, 6)])
def test_stacks(shape):
    stack = np.stack([GRID, -GRID])
    assert_array_equal(fed(MODEL, npy(stack.reshape(shape))), stack)
    assert_array_equal(fed(MODEL, write("a.bin", stack.tobytes())), stack)


def test_open_dimensions_follow_the_file():
    assert_array_equal(fed(echo((-1, -1, 3)), npy(GRID[0])), [GRID])
    assert_array_equal(fed(echo((1, -1, 3)), write("a.bin", GRID.tobytes())), [GRID])
    assert_array_equal(fed(echo((-1, 3)), npy(GRID[0])), GRID)
    assert_array_equal(fed(echo((1, 5, 3)), npy(GRID), resize=True), [GRID])


def test_file_refusals():
    np.savez("two.npz", a=GRID, b=GRID)
    with open(npy(GRID), "rb") as file:
        whole = file.read()
    for file, message in [
        (npy(GRID.T, "t.npy"), "t.npy: input 'x' wants float32[1, 2, 3], but got [3, 2, 1]"),
        (npy(GRID[:0], "none.npy"), "holds no samples"),
        (npy(np.array([{}] * 6), "objects.npy"), "pickled"),
        (npy(np.full(6, "a"), "words.npy"), "values of the type str"),
        (write("short.npy", whole[:-1]), "cut short"),
        (write("text.npy", b"1 2 3 4 5 6 7"), "not a readable NumPy file"),
        (write("text.npz", b"1 2 3"), "not a readable NumPy file"),
        ("two.npz", "nothing named 'x', but only ['a', 'b']"),
        (write("odd.bin", bytes(25)), "got 25 bytes; each sample takes 24"),
        (write("ragged.json", b"[[1,2,3],[4]]"), "differ in length"),
        (write("null.json", b"[1,2,3,4,5,null]"), "the value null"),
        (write("broken.json", b"[1,"), "not valid JSON"),
        (write("sheet.xlsx", b"PK"), "save it as one of"),
        ("absent.npy", "absent.npy: No such file"),
    ]:
        assert message in refusal(MODEL, file)


def test_text_for_string_inputs():
    path = write("lines.txt", "\ufeffété, 1\r\nb\r\n".encode())
    expected = ["été, 1".encode(), b"b"]
    assert [v.tolist() for v in fed(echo((2,), dtype=DType.STRING), path)] == [expected]
    assert [v.item() for v in fed(echo((), dtype=DType.STRING), path)] == expected


def test_real_values_are_quantised_and_dequantised():
    (result,) = results(QUANTISED, np.array([0.25, -0.25, 1.1, 100]))
    assert result.outputs["x"].values.tolist() == [0.5, -0.5, 1, 58.5]
    assert result.preparation == ["x: quantised to int8"]
    assert "1 of 4 values were clipped to the range of input 'x', -69 to 58.5" in result.warnings[0]


def test_stored_values_are_not_quantised_again():
    assert fed(QUANTISED, npy(np.int8([10, 12, 0, 1])))[0].tolist() == [0, 1, -5, -4.5]
    (raw,) = fed(QUANTISED, write("a.json", b"[10, 12, 0, 1]"), raw=True)
    assert (raw.dtype, raw.tolist()) == (np.int8, [10, 12, 0, 1])


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (DType.UINT8, -1),
        (DType.INT32, 1.5),
        (DType.INT32, np.nan),
        (DType.INT64, 1e30),
        (DType.INT4, 8),
        (DType.BOOL, 2),
        (DType.FLOAT32, 1e300),
    ],
)
def test_values_that_would_change_are_refused(dtype, value):
    assert f"cannot hold {value}" in refusal(echo((), dtype=dtype), np.array(value))


def test_nan_cannot_be_quantised():
    assert "NaN" in refusal(QUANTISED, np.full(4, np.nan))


def test_files_fill_several_inputs():
    def pairs(*files, **options):
        found = results(echo((1,), (1,)), *files, **options)
        return [[output.values.item() for output in result.outputs.values()] for result in found]

    one, two, both = npy([1], "1.npy"), npy([2], "2.npy"), npy([[3], [4]], "34.npy")
    np.savez("named.npz", y=[2], x=[1])
    np.savez("unnamed.npz", [1], [2])
    bundles = "named.npz", "unnamed.npz", write("a.json", b'{"y": 2, "x": [1]}')
    assert pairs(*bundles) == [[1, 2]] * 3
    assert pairs(one, two, two, one) == [[1, 2], [2, 1]]
    assert pairs(one, both, named={"x": 7}) == [[7, 1], [7, 3], [7, 4]]
    assert pairs(both, both, both, one) == [[3, 3], [4, 4], [3, 1], [4, 1]]
    assert "sample counts differ" in refusal(echo((1,), (1,)), both, np.zeros((3, 1)))
    with pytest.raises(InputError, match="the number of files is 1"):
        pairs(one)


def test_a_bad_first_bundle_does_not_stop_the_rest():
    np.savez("good.npz", x=[1], y=[2])
    found = results(echo((1,), (1,)), write("bad.npz", b"no"), "absent.npz", "good.npz")
    assert [isinstance(result, Failure) for result in found] == [True, True, False]


def test_a_bad_file_or_sample_does_not_stop_the_rest():
    found = results(echo((), dtype=DType.INT8), "absent.npy", npy([1, 300, 2]))
    assert [(isinstance(r, Failure), r.sample) for r in found] == [
        (True, None),
        (False, 0),
        (True, 1),
        (False, 2),
    ]
    assert [result.progress for result in found] == pytest.approx([3 / 6, 4 / 6, 5 / 6, 1])


def test_only_probabilities_are_ranked_unasked():
    def best(values):
        return [row[0].index for row in results(echo((2, 2)), values)[0].outputs["x"].top]

    assert best([[0.25, 0.75], [1, 0]]) == [1, 0]
    assert best([[0.25, 0.25], [1, 0]]) == []


@pytest.mark.parametrize("options", [{"std": 0}, {"mean": np.nan}, {"rate": 0}, {"decimal": ";"}])
def test_preparation_is_checked(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Preparation(**options)


@pytest.mark.parametrize("wanted", [(1, 20_000), (-1, 20_000)])
def test_a_stack_is_never_held_whole(wanted):
    stack = np.random.default_rng(0).random((100, 20_000), np.float32)
    interpreter, path = Interpreter(model_content=echo(wanted), backend="numpy"), npy(stack)
    tracemalloc.start()
    try:
        with saving("out.npz") as collection:
            for result in run_files(interpreter, [path]):
                collection.add(result)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < stack.nbytes / 4
    with np.load("out.npz") as saved:
        assert_array_equal(saved["x"], stack)


def test_a_bare_array_or_bytes_is_one_source():
    stack, file = np.arange(6, dtype=np.float32).reshape(3, 1, 2), io.BytesIO()
    np.save(file, stack)
    for source in (stack, file.getvalue()):
        found = list(run_files(Interpreter(model_content=echo((1, 2))), source))
        assert [result.sample for result in found] == [0, 1, 2]
        assert_array_equal([result.outputs["x"].values for result in found], stack)


def test_a_failure_does_not_hold_on_to_its_sample():
    values = np.ones(5, np.float32)
    held, found = weakref.ref(values), results(echo((1, 2)), values)
    del values
    gc.collect()
    assert found[0].error and held() is None


def test_files_that_are_named_after_other_inputs_are_refused(tmp_path):
    x, y = tmp_path / "x.npy", tmp_path / "y.npy"
    np.save(x, 1)
    np.save(y, 2)
    assert fed(echo((1,), (1,)), x, y) == [1]
    with pytest.raises(InputError, match="use NAME=FILE"):
        results(echo((1,), (1,)), y, x)
