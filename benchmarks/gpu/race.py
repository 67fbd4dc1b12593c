"""Checks each variant that a Vulkan device can run against the CPU, and times the first."""

import statistics
from functools import partial

import torch
import transformers

import variform
from benchmarks.cases import relative_error
from benchmarks.gpu import peaks
from benchmarks.gpu.workloads import CASES
from benchmarks.timing import interleave, median_ratio, time_turn
from variform.cli.profile import kernel_rows, print_kernels
from variform.format import Archive
from variform.runtime.devices import find_device
from variform.runtime.variants import variants_of

# In narrow types, rounding magnifies the tiny differences between two right answers.
TOLERANCES = {"f32": 1e-4, "f16": 0.02, "bf16": 0.02, "int8": 0.1, "int4": 0.1}
_PROFILES = 3


def pytorch_device(hardware):
    """The same GPU if PyTorch has it, or else its CPU; and a line that says which."""
    if not hardware.is_gpu:
        return "cpu", "PyTorch runs on the CPU, as this device does. That says little of a GPU."
    for kind in "cuda", "xpu":
        backend = getattr(torch, kind)
        count = backend.device_count() if backend.is_available() else 0
        if names := [backend.get_device_name(number) for number in range(count)]:
            same = [number for number, name in enumerate(names) if name in hardware.name]
            note = "" if same else f" Check that this is {hardware.name}."
            number = min(same, default=0)
            return f"{kind}:{number}", f"PyTorch runs on {names[number]}.{note}"
    if torch.backends.mps.is_available():
        return "mps", "PyTorch runs on the Mac's GPU."
    return "cpu", "PyTorch has no GPU here, so it runs on the CPU, and the ratios compare devices."


class Race:
    def __init__(self, device_name, is_small, batch, rounds):
        self.device = find_device(device_name, None)
        if self.device.family != "vulkan":
            raise variform.DeviceError(f"{device_name} is not a Vulkan device")
        hardware = self.device.device.hardware
        self.is_small = not hardware.is_gpu if is_small is None else is_small
        self.batch, self.rounds, self.failures = batch, rounds, []
        self.peer, line = pytorch_device(hardware)
        if self.peer.startswith("cuda"):
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
            torch.backends.cudnn.benchmark = True
        transformers.logging.disable_progress_bar()
        sizes = "small" if self.is_small else "full"
        print(f"Variform runs on {self.device.device.description}, at {sizes} sizes.\n{line}")
        self.peaks = peaks.measure(self.device.name, self.is_small)
        self.narrow_flops = self.peaks.flops
        flops, bandwidth = (rate / 1e9 for rate in self.peaks)
        print(f"Its peaks are {flops:,.0f} GFLOP/s in f32, and {bandwidth:,.0f} GB/s.", flush=True)

    @torch.no_grad()
    def run(self, name):
        """The case's row. A failure is noted, so that one run finds them all."""
        make, precision = CASES[name]
        torch.manual_seed(0)
        workload = make(self.is_small, self.batch)
        print(f"\n{name}", flush=True)
        module = workload.compile(targets=["host", "vulkan"], precision=precision)
        expected = workload.answer(variform.load(module))
        variants = variants_of(Archive(module), "vulkan")
        errors = {
            variant.name: self._check(name, workload, module, variant.name, expected)
            for variant in variants
            if not variant.lacks(self.device.device)
        }
        best, error = next(iter(errors.items()))
        row = {"case": name, "variant": best, "variants checked": len(errors)}
        if error is None:
            return row | {"error": "wrong"}
        model = variform.load(module, device=self.device.name)
        return row | {"error": error} | self._time(name, workload, model)

    def _check(self, name, workload, module, variant, expected):
        """Gives the error, unless the variant fails."""
        tolerance = TOLERANCES[CASES[name][1]]
        try:
            with variform.load(module, device=self.device.name, variant=variant) as model:
                error = relative_error(workload.answer(model), expected)
            problem = None if error <= tolerance else f"error {error:.2g} is over {tolerance}"
        except variform.Error as failure:
            problem = str(failure)
        print(f"  {variant}: {problem or f'error {error:.2g} against the CPU'}", flush=True)
        if problem:
            self.failures.append(f"{name}, {variant}: {problem}")
        return None if problem else error

    def _time(self, name, workload, model):
        is_narrow = CASES[name][1] != "f32"
        dtype = torch.float16 if is_narrow and self.peer != "cpu" else torch.float32
        (ours, profile), call = workload.ours(model), workload.theirs(self.peer, dtype)

        def theirs():
            call()
            getattr(torch, torch.device(self.peer).type).synchronize()

        turn = partial(time_turn, pause=0.02, seconds=0.02) if self.is_small else time_turn
        times = interleave({"variform": ours, "pytorch": theirs}, self.rounds, turn)
        seconds = {who: statistics.median(series) for who, series in times.items()}
        profiles = [profile() for _ in range(_PROFILES)]
        operations = sum(item.operations for item in profiles[0])
        if name == "matmul-f16" and self.peer != "cpu":
            # No kernel of ours measures the matrix units alone, so the faster product stands in.
            self.narrow_flops = max(self.narrow_flops, operations / min(seconds.values()))
        flops = self.narrow_flops if is_narrow else self.peaks.flops
        print_kernels(kernel_rows(profiles, self.peaks._replace(flops=flops)))
        return {
            **{f"{who} ms": 1e3 * time for who, time in seconds.items()},
            "pytorch in": f"{str(dtype).removeprefix('torch.')} on {self.peer}",
            "/ pytorch": median_ratio(times["variform"], times["pytorch"]),
            "GFLOP/s": operations / seconds["variform"] / 1e9,
        }
