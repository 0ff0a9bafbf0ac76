"""Runs a model on the files that people have, and puts names to what comes out."""

from interp.pipeline.events import Event, find_events
from interp.pipeline.predictions import Choice, Failure, Output, Prediction
from interp.pipeline.runner import run_files
from interp.pipeline.saving import save_results
from interp.pipeline.slots import Preparation
from interp.pipeline.vision.scenes import Detection, Region, Scene

__all__ = [
    "Choice",
    "Detection",
    "Event",
    "Failure",
    "Output",
    "Prediction",
    "Preparation",
    "Region",
    "Scene",
    "find_events",
    "run_files",
    "save_results",
]
