"""Functions that look into models and runs, and return data."""

from interp.analysis.benchmark import bench
from interp.analysis.changes.diffing import diff
from interp.analysis.comparison import compare
from interp.analysis.converting import convert
from interp.analysis.evaluation.evaluating import evaluate
from interp.analysis.extraction import extract
from interp.analysis.firmware import firmware_test
from interp.analysis.inspection import inspect
from interp.analysis.quantization_noise import compare_quantized
from interp.analysis.schedules import InputFiles
from interp.analysis.tracing import trace

__all__ = [
    "InputFiles",
    "bench",
    "compare",
    "compare_quantized",
    "convert",
    "diff",
    "evaluate",
    "extract",
    "firmware_test",
    "inspect",
    "trace",
]
