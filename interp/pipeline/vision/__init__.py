"""Turns the outputs of detectors and segmenters into objects and regions of the picture."""
