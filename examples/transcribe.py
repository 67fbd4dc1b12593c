"""Transcribes a WAV file of any length with Whisper.

Usage: python -m examples.transcribe MODULE FILE.wav [LANGUAGE]

MODULE comes from `variform compile hf://openai/whisper-tiny --precision int8`, or another size.
SciPy reads the sound, and transformers computes its features.
"""

import sys
import zipfile

import numpy as np
from scipy.io import wavfile
from scipy.signal import resample_poly
from scipy.special import logsumexp
from tokenizers import Tokenizer
from transformers import WhisperFeatureExtractor

import variform

RATE = 16_000
# In samples: what the encoder hears at once, and one step of a timestamp.
WINDOW, TICK = 30 * RATE, RATE // 50
_MOST_TOKENS, _LATEST_START = 224, 50
_MULTILINGUAL_VOCABULARY = 51_865


def read_sound(path):
    """One channel at 16 kHz, from -1 to 1."""
    rate, samples = wavfile.read(path)
    if samples.dtype.kind in "iu":
        limits = np.iinfo(samples.dtype)
        half = (limits.max - limits.min + 1) / 2
        samples = (samples - (limits.min + half)) / half
    mono = samples.mean(1) if samples.ndim > 1 else samples
    return resample_poly(mono, RATE, rate).astype(np.float32)


class Transcriber:
    def __init__(self, module, threads=None):
        self.model = variform.load(module, threads=threads)
        with zipfile.ZipFile(module) as entries:
            self.tokenizer = Tokenizer.from_buffer(entries.read("tokenizer.json"))
        self.features = WhisperFeatureExtractor(self.model["encode"].inputs[0].shape[1])
        self.end, self.first_time = self.token("endoftext"), self.token("notimestamps") + 1

    def token(self, name):
        if (found := self.tokenizer.token_to_id(f"<|{name}|>")) is None:
            raise variform.InputError(f"the model knows no language {name!r}")
        return found

    def transcribe(self, sound, language=None):
        """Yields a window's text. The next window starts where its last whole segment ended."""
        start = 0
        while start < len(sound):
            tokens = self._decode(sound[start : start + WINDOW], language)
            is_time = np.array(tokens) >= self.first_time
            pairs = np.flatnonzero(is_time[:-1] & is_time[1:])
            is_cut = len(pairs) and start + WINDOW < len(sound) and (is_time[-2] or not is_time[-1])
            tokens = tokens[: pairs[-1] + 1] if is_cut else tokens
            start += max(tokens[-1] - self.first_time, 1) * TICK if is_cut else WINDOW
            yield self.tokenizer.decode([token for token in tokens if token < self.end])

    def _decode(self, sound, language):
        features = self.features(sound, sampling_rate=RATE, return_tensors="np").input_features
        encoded, stream = self.model["encode"](features), self.model["decode"].stream()

        def step(ids):
            # The first step appends the encoder's rows to the stream, so the others bring none.
            new = encoded[:, :0] if stream.length else encoded
            return stream.run({"ids": [ids], "rows": [len(ids) - 1], "encoded": new})["logits"][0]

        logits = step([start := self.token("startoftranscript")])
        if len(logits) >= _MULTILINGUAL_VOCABULARY:
            likeliest = start + 1 + int(logits[start + 1 : self.token("translate")].argmax())
            logits = step(
                [self.token(language) if language else likeliest, self.token("transcribe")]
            )
        tokens = []
        while len(tokens) < _MOST_TOKENS and (token := self._choose(logits, tokens)) != self.end:
            tokens.append(token)
            logits = step([token])
        return tokens

    def _choose(self, logits, tokens):
        """Timestamps never go back, and come in pairs: one segment's end, and the next's start."""
        words, times = logits[: self.end + 1], logits[self.first_time :]
        if not tokens:
            return self.first_time + int(times[: _LATEST_START + 1].argmax())
        latest = max(tokens) - self.first_time
        if tokens[-1] < self.first_time:
            times[: latest + 1] = -np.inf
        elif len(tokens) > 1 and tokens[-2] < self.first_time:
            words[: self.end], times[:latest] = -np.inf, -np.inf
        else:
            return int(words.argmax())
        is_time = logsumexp(times) > words.max()
        return self.first_time + int(times.argmax()) if is_time else int(words.argmax())


def main(module, path, language=None):
    try:
        for text in Transcriber(module).transcribe(read_sound(path), language):
            print(text.strip(), flush=True)
    except (variform.Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if 3 <= len(sys.argv) <= 4 else sys.exit(__doc__)
