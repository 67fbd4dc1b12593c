import sys
from types import ModuleType

import numpy as np
import torch

# 6.2 imports this to read files, which isn't done here, and its wheels need PyTorch with CUDA.
sys.modules["torchaudio"] = ModuleType("torchaudio")

from silero_vad import get_speech_timestamps, load_silero_vad  # noqa: E402


def syllables(rate):
    """A second of noise, and then two of a voice whose pitch and vowel glide."""
    time = np.arange(3 * rate) / rate
    pitch = 130 + 30 * np.sin(2 * np.pi * 1.5 * time)
    phase, glide = 2 * np.pi * np.cumsum(pitch) / rate, np.sin(2 * np.pi * 2 * time)
    formants = 550 + 200 * glide, 1500 - 500 * glide, 2500
    voice = sum(
        np.sin(n * phase) / n / (1 + ((n * pitch - formant) / 80) ** 2)
        for n in range(1, 24)
        for formant in formants
    )
    loudness = (time > 1) * np.sin(2 * np.pi * 2 * time) ** 2
    noise = np.random.default_rng(0).normal(0, 0.002, time.size)
    return torch.tensor(voice * loudness + noise, dtype=torch.float32)


model, answers = load_silero_vad(onnx=True), {}
for rate in 16000, 8000:
    answers[f"chances at {rate}"] = model.audio_forward(syllables(rate), rate).numpy()
    spans = get_speech_timestamps(syllables(rate), model, sampling_rate=rate)
    answers[f"spans at {rate}"] = [[span["start"], span["end"]] for span in spans]
np.savez("answers", **answers)
