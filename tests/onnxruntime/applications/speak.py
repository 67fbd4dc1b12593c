import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

voice = PiperVoice.load(hf_hub_download(*VOICE), hf_hub_download(VOICE[0], f"{VOICE[1]}.json"))
# The two runtimes draw different random numbers.
without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
chunks = voice.synthesize("Compile a model once. Then ship one file.", without_noise)
np.savez("answers", *(chunk.audio_float_array for chunk in chunks))
