from collections import Counter

import numpy as np

from interp import Interpreter
from interp.analysis import convert
from interp.formats.loading import Source
from interp.formats.tflite.writer import write_tflite
from interp.graph import Model
from interp.pipeline.samples import sample_inputs
from tests.conftest import needs

RUNTIMES = {"micro": ["micro"], "litert": ["xnnpack", "reference"]}


def checked(peer, model, target, *, steps=None, tolerance=1e-4, **options):
    """Converts, and holds two invokes on the target's real runtime against the original's."""
    if target == "micro":
        needs("tflite_micro")
    content = write_tflite(model) if isinstance(model, Model) else model
    result = convert(content, target, **options)
    steps = steps or [sample_inputs(Source(result.content).parse(), seed) for seed in (7, 8)]
    for runtime in RUNTIMES[target]:
        original = Interpreter(
            model_content=content, backend="numpy", arithmetic=runtime, stream=True
        )
        expected = [original.run(*inputs).values() for inputs in steps]
        for theirs, ours in zip(peer.run(runtime, result.content, steps), expected, strict=True):
            for found, wanted in zip(theirs, ours, strict=True):
                assert (found.dtype, found.size) == (wanted.dtype, wanted.size)
                if wanted.dtype.kind == "f":
                    np.testing.assert_allclose(found.ravel(), wanted.ravel(), 0, tolerance)
                else:
                    np.testing.assert_array_equal(found.ravel(), wanted.ravel())
    return Counter(result.nodes), result
