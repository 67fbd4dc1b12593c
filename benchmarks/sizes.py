"""What new sizes cost on a Vulkan device, where commands are recorded for each set of them."""

import statistics
import time

import numpy as np

import variform
from benchmarks.models import model_path

# Before these, the runtime is still making the objects that it then reuses.
_WARM_LENGTHS = range(1, 9)


def measure(device, rounds):
    """The calling thread's CPU time, which leaves out a software device's own work."""
    model = variform.load(variform.compile(model_path("minilm"), targets="vulkan"), device=device)

    def seconds(length):
        inputs = {spec.name: np.ones((1, length), spec.dtype) for spec in model.inputs}
        start = time.thread_time()
        model.run(inputs)
        return time.thread_time() - start

    for length in _WARM_LENGTHS:
        seconds(length)
    lengths = range(_WARM_LENGTHS.stop, _WARM_LENGTHS.stop + rounds)
    pairs = [(seconds(length), seconds(length)) for length in lengths]
    return {
        "variant": model.variant,
        "new ms": 1e3 * statistics.median(new for new, _ in pairs),
        "repeated ms": 1e3 * statistics.median(repeated for _, repeated in pairs),
        "extra ms": 1e3 * statistics.median(new - repeated for new, repeated in pairs),
    }
