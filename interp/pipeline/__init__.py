"""Runs a model on the files that people have, and puts names to what comes out."""

from interp.pipeline.predictions import Choice, Failure, Output, Prediction
from interp.pipeline.runner import run_files
from interp.pipeline.slots import Preparation
from interp.pipeline.vision.scenes import Detection, Region, Scene

__all__ = [
    "Choice",
    "Detection",
    "Failure",
    "Output",
    "Prediction",
    "Preparation",
    "Region",
    "Scene",
    "run_files",
]
