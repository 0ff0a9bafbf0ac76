"""Identifies and embeds a two-note whistle with birdnetlib, and saves the numbers."""

# mypy: ignore-errors
import sys

import numpy as np
import soundfile
from birdnetlib import Recording
from birdnetlib.analyzer import Analyzer
from birdnetlib.species import SpeciesList

RATE = 48000

time = np.arange(RATE * 2 // 5) / RATE
high, low = (
    np.sin(2 * np.pi * (pitch - 150 * time) * time) * np.sin(np.pi * time / time[-1]) ** 0.5
    for pitch in (4000, 3400)
)
song = np.concatenate([np.zeros(RATE), high, np.zeros(RATE // 10), low, np.zeros(RATE * 11 // 10)])
sound = 0.3 * np.tile(song, 2) + np.random.default_rng(0).normal(0, 0.003, 2 * len(song))
soundfile.write("whistle.wav", sound, RATE)
recording = Recording(Analyzer(), "whistle.wav", min_conf=0.05)
recording.analyze()
recording.extract_embeddings()
local = SpeciesList().return_list(lon=-76.5, lat=42.5, week_48=18, threshold=0.3)
np.savez(
    sys.argv[1],
    species=[found["common_name"] for found in recording.detections],
    confidences=[found["confidence"] for found in recording.detections],
    embeddings=[window["embeddings"] for window in recording.embeddings],
    local_species=[species["common_name"] for species in local],
)
