"""Input that is plainly not what the model takes names no class."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from interp import InputError, Interpreter
from interp.graph import DType
from interp.graph.builder import quantization
from tests.pipeline.helpers import echo, fed, refusal, results

INT8 = echo((1, 96), dtype=DType.INT8, quantization=quantization(0.02, -3))
NOISE = np.random.default_rng(0).normal(0, 0.5, (1, 96))


def test_nan_is_refused_unless_raw():
    assert "1 NaN, the first at [0, 1]" in refusal(echo((1, 2)), [[1, np.nan]])
    (result,) = results(echo((1, 2)), [[1, np.nan]], labels=["a", "b"], raw=True)
    assert result.outputs["x"].top == []


def test_a_few_clipped_values_warn_and_many_are_refused():
    assert "were clipped" in results(INT8, NOISE * 3)[0].warnings[0]
    assert "other units" in refusal(INT8, NOISE * 10)
    assert "other units" in refusal(INT8, np.where(NOISE > 0.5, 255.0, 0))


@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (INT8, "float32"),
        (INT8, "float64"),
        (echo((1, 96)), "float64"),
        (echo((96,), dtype=DType.INT16), "float32"),
    ],
    ids=["int8", "int8", "float32", "int16"],
)
def test_bytes_of_wider_floats_are_refused(tmp_path, model, dtype):
    NOISE.astype(dtype).tofile(tmp_path / "a.bin")
    assert f"look like {dtype}" in refusal(model, tmp_path / "a.bin")
    assert len(results(model, tmp_path / "a.bin", raw=True)) > 1


@pytest.mark.parametrize("spread", [0, 2, 40])
@pytest.mark.parametrize("level", [-60, 0, 62])
def test_real_int8_bytes_are_not_taken_for_floats(tmp_path, level, spread):
    stored = np.random.default_rng(1).integers(level - spread, level + spread + 1, (4, 1, 96))
    stored.astype(np.int8).tofile(tmp_path / "a.bin")
    assert_array_equal(np.rint(np.array(fed(INT8, tmp_path / "a.bin")) / 0.02) - 3, stored)


def test_floats_for_a_quantised_input_are_told_how_to_quantise():
    with pytest.raises(InputError, match=r"scale 0\.0199.* and zero point -3") as refused:
        Interpreter(model_content=INT8).run(NOISE.astype(np.float32))
    assert "astype" not in str(refused.value)
