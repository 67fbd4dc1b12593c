"""Both ways in from PyTorch, beside eager PyTorch and Inductor: python -m benchmarks.pytorch."""

import statistics
import time
from functools import partial

import torch
import transformers

import variform
from benchmarks.cases import TOLERANCE, relative_error
from benchmarks.race import WrongAnswer
from benchmarks.timing import interleave, median_ratio

THREADS = 2
ROUNDS = 9


def bert():
    return transformers.BertModel.from_pretrained("google-bert/bert-base-uncased").eval()


def bert_inputs(batch=1, length=128):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length // 2 :] = 0
    return {"input_ids": torch.randint(1000, 20000, (batch, length)), "attention_mask": mask}


def resnet18():
    return transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-18").eval()


def resnet18_inputs(batch=1):
    return {"pixel_values": torch.randn(batch, 3, 224, 224)}


MODELS = {"bert": (bert, bert_inputs), "resnet18": (resnet18, resnet18_inputs)}


def ahead_of_time(module, inputs, dynamic_shapes=None):
    compiled = variform.compile(module, inputs, dynamic_shapes=dynamic_shapes, targets="host")
    model = variform.load(compiled, threads=torch.get_num_threads())
    return lambda **given: model.run(given)


def error_against(outputs, expected):
    arrays = [
        [torch.as_tensor(each[name]).numpy() for name in expected] for each in (outputs, expected)
    ]
    return relative_error(*arrays)


# Inductor too may treat the weights as constants.
CONTENDERS = {
    "eager": lambda module, inputs: module,
    "inductor": lambda module, inputs: torch.compile(module, options={"freezing": True}),
    "torch.compile": lambda module, inputs: torch.compile(module, backend="variform"),
    "variform.compile": ahead_of_time,
}


@torch.no_grad()
def prepare(name):
    """Each contender's call, once it has compiled and given the right answer."""
    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    module, inputs = (make() for make in MODELS[name])
    expected, calls = module(**inputs), {}
    for contender, wrap in CONTENDERS.items():
        start = time.process_time()
        calls[contender] = partial(wrap(module, inputs), **inputs)
        error = error_against(calls[contender](), expected)
        if error > TOLERANCE:
            raise WrongAnswer(f"{name}, {contender}: error {error:.2g} is over {TOLERANCE:.2g}")
        seconds = time.process_time() - start
        print(f"{name:9} {contender:17} error {error:.1e}, first result after {seconds:.0f} CPU-s")
    return calls


@torch.no_grad()
def race(name, calls):
    times = interleave(calls, ROUNDS)
    for contender, series in times.items():
        median, ratio = statistics.median(series), median_ratio(series, times["eager"])
        print(f"{name:9} {contender:17} {1e3 * median:6.1f} ms, {ratio:.2f} of eager's time")


if __name__ == "__main__":
    for name in MODELS:
        race(name, prepare(name))
