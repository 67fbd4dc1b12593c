"""Whisper beside faster-whisper: python -m benchmarks.language.speech CONVERTED."""

import argparse
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

import variform
from benchmarks.timing import interleave, median_ratio, time_once

CHECKPOINT = "hf://openai/whisper-tiny"
SPOKEN = """
The ferry leaves the island every morning, soon after the sun comes up. Most of the people on board
are going to work in the city, and they sit in the same places every day. The captain has made the
trip for many years. She knows where the water is shallow, and when the wind is likely to change.
In winter the fog can be so thick that nobody can see the other side. Then the boat moves slowly,
and a bell rings once a minute. Children like to stand at the front and watch for birds. Their
parents drink coffee and read the news. Last year the town decided to build a bridge, but the work
has not started yet, because there is not enough money. Some people hope that it never will. They
say that the hour on the water is the best part of their day. Others would rather sleep a little
longer, and drive. In the evening the ferry comes back with fresh bread, letters, and tired
workers. When the last passenger has gone home, the crew wash the deck, check the engine, and turn
off the lights.
"""


def speak(text, path):
    subprocess.run(
        ["espeak-ng", "-v", "en-us", "-s", "150", "-w", path, " ".join(text.split())], check=True
    )


def word_error_rate(heard, spoken):
    heard, spoken = (re.findall(r"[a-z']+", text.lower()) for text in (heard, spoken))
    distances = list(range(len(heard) + 1))
    for count, word in enumerate(spoken, 1):
        above, distances = distances, [count]
        for at, other in enumerate(heard):
            distances.append(min(above[at] + (word != other), above[at + 1] + 1, distances[-1] + 1))
    return distances[-1] / len(spoken)


def main():
    from faster_whisper import WhisperModel

    from examples.transcribe import RATE, Transcriber, read_sound

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("converted", help="what ct2-transformers-converter made of whisper-tiny")
    parser.add_argument("--module", help="by default, whisper-tiny is compiled in int8")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        module = arguments.module or Path(folder, "whisper.vfm")
        if not arguments.module:
            variform.compile(CHECKPOINT, targets="host", precision="int8").save(module)
        speak(SPOKEN, path := Path(folder, "speech.wav"))
        sound, ours = read_sound(path), Transcriber(module, arguments.threads)
    theirs = WhisperModel(arguments.converted, compute_type="int8", cpu_threads=arguments.threads)
    greedy = {"beam_size": 1, "temperature": 0, "condition_on_previous_text": False}
    contenders = {
        "variform": lambda: "".join(ours.transcribe(sound, "en")),
        "faster-whisper": lambda: "".join(
            each.text for each in theirs.transcribe(sound, "en", **greedy)[0]
        ),
    }
    errors = {name: word_error_rate(run(), SPOKEN) for name, run in contenders.items()}
    times = interleave(contenders, arguments.rounds, time_once)
    print(f"{len(sound) / RATE:.0f} s of speech, {arguments.threads} threads")
    for name, seconds in times.items():
        print(f"{name:16}{statistics.median(seconds):6.2f} s, {errors[name]:.1%} of words wrong")
    print(f"ratio {median_ratio(*times.values()):.2f}")


if __name__ == "__main__":
    main()
