"""PyTorch, which is an extra, and comparing with what it computes."""

from tests.support.oracles import missing


def import_torch():
    try:
        import onnxscript  # noqa: F401
        import torch
    except ImportError as error:
        missing(f"{error.name} is not installed")
    return torch


def assert_close(actual, expected):
    torch = import_torch()
    torch.testing.assert_close(torch.as_tensor(actual), expected.detach(), rtol=1e-4, atol=1e-5)
