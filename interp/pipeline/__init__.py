"""Runs a model on the files that people have, and puts names to what comes out."""

from interp.pipeline.predictions import Choice, Failure, Output, Prediction
from interp.pipeline.runner import run_files
from interp.pipeline.slots import Preparation

__all__ = ["Choice", "Failure", "Output", "Prediction", "Preparation", "run_files"]
