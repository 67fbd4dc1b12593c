"""Results of `torch.compile` lie in memory as eager PyTorch's do."""

import pytest

from tests.support.pytorch import assert_like_eager, import_torch


@pytest.fixture
def torch():
    torch = import_torch()
    torch.manual_seed(0)
    torch.compiler.reset()
    return torch


def test_views_of_inputs_as_sizes_change(torch):
    def views(cache, new):
        first, second = new.chunk(2, 1)
        turned = cache.view(cache.shape[0], 2, -1).transpose(0, 1)
        return cache[:, new.shape[1] :], turned, first.sum(1) - second.sum(1)

    calls = [(torch.randn(rows, 8), torch.randn(rows, n)) for rows, n in ((2, 4), (3, 7), (5, 3))]
    assert_like_eager(views, *calls)


def test_results_keep_their_strides_and_share_memory(torch):
    def results(x):
        y = x.relu()
        idle = torch.nn.functional.dropout(x, training=False)
        return y, y[1:, :, 2], y.expand(2, *y.shape), x.mT + 1, idle, *x.unsafe_split(2, 1)

    images = (torch.randn(n, 3, 4, n + 3).to(memory_format=torch.channels_last) for n in (2, 3))
    assert_like_eager(results, *((x,) for x in images))


def test_strides_that_the_tracer_gets_wrong(torch):
    def results(x):
        peaks, places = torch.nn.functional.max_pool2d(x, 2, return_indices=True)
        return torch.nn.functional.max_unpool2d(peaks, places, 2)

    assert_like_eager(results, (torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last),))
