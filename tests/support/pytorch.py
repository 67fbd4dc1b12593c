"""PyTorch, which is an extra, and comparing with what it computes."""

from importlib import import_module

from tests.support.oracles import missing

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def import_package(name):
    try:
        return import_module(name)
    except ImportError as error:
        missing(f"{error.name} is not installed")


def import_torch():
    import_package("onnxscript")
    return import_package("torch")


def assert_close(actual, expected):
    torch = import_torch()
    torch.testing.assert_close(torch.as_tensor(actual), expected.detach(), **TOLERANCE)


def memory_layout(results, inputs):
    """For each result: the first tensor with its memory, its offset, and the strides that count."""
    owners = [x.untyped_storage().data_ptr() for x in (*inputs, *results)]
    return [
        (
            owners.index(owner),
            x.storage_offset(),
            [x.stride(axis) for axis in range(x.dim()) if x.shape[axis] > 1],
        )
        for x, owner in zip(results, owners[len(inputs) :], strict=True)
        if x.numel()
    ]


def assert_like_eager(function, *calls):
    """Under `torch.compile`, a function gives the same values in the same layout at each call."""
    torch = import_torch()
    compiled = torch.compile(function, backend="variform", fullgraph=True)
    for inputs in calls:
        actual, expected = (
            torch.utils._pytree.tree_leaves(f(*inputs)) for f in (compiled, function)
        )
        torch.testing.assert_close(actual, expected, **TOLERANCE)
        assert memory_layout(actual, inputs) == memory_layout(expected, inputs)
