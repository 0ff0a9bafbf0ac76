"""Transcribes an arpeggio with basic-pitch, and saves the numbers."""

# mypy: ignore-errors
import sys

import numpy as np
import soundfile
from basic_pitch.inference import predict

RATE = 22050

time = np.arange(RATE * 3 // 4) / RATE
tones = [
    sum(np.sin(2 * np.pi * 440 * 2 ** ((pitch - 69) / 12) * k * time) / k**2 for k in (1, 2, 3))
    for pitch in (60, 64, 67, 72)
]
sound = np.concatenate([0.4 * tone * np.exp(-3 * time) for tone in tones])
soundfile.write("arpeggio.wav", sound + np.random.default_rng(0).normal(0, 0.003, len(sound)), RATE)
activations, _, events = predict("arpeggio.wav")
times, pitches = [event[:2] for event in events], [int(event[2]) for event in events]
np.savez(sys.argv[1], times=times, pitches=pitches, **activations)
