"""A whole process that loads a model and runs it: RUNTIME MODEL INPUTS.npz THREADS.

It prints the time of its first result, and then its peak memory in bytes after a few more.
"""

import sys
import time

import numpy as np

from benchmarks import contenders

if __name__ == "__main__":
    runtime, model, inputs_path, threads = sys.argv[1:]
    inputs = dict(np.load(inputs_path))
    run = getattr(contenders, f"load_{runtime}")(model, int(threads))
    run(inputs)
    print(time.time())
    for _ in range(3):
        run(inputs)
    # getrusage would count the parent's memory too.
    with open("/proc/self/status") as status:
        print(next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM")))
