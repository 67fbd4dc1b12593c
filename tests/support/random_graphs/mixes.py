"""What each kind of random graph is drawn from."""

import math

import numpy as np

from tests.support.random_graphs.steps import BATCH, Steps

LENGTH, WIDTH = 13, 19


class Everything(Steps):
    """A few nodes of any operator and type.

    A seed must keep its graph: the docs have figures for ranges of them, and tests pin
    some. So the draws of this mix and of its steps don't change. New steps go in another mix.
    """

    steps = """activation binary cast conv rearrangement reshape attention binary byte_product cast
        clip comparison compress concat conv expand wide_layer gather gemm integer layer_norm lookup
        loop matmul normalization open_slice other_reduce pad pool positive quantization
        rearrangement reduce reshape resize rounding running_sum search wide_layer shape_arithmetic
        slice softmax wide_layer transpose unary uneven_conv uneven_pool wide_layer"""
    node_counts = (1, 2, 2, 3, 3, 4, 5, 6, 8)
    sizes = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 37, 48, 64, 70)
    # Enough for Winograd convolution, cache blocks and several threads.
    large_sizes = (16, 32, 40, 48, 64, 67, 96, 130, 257, 520)
    symbols = {BATCH: "batch", LENGTH: "length"}
    most_elements = 12_000
    dynamic = ("none", "none", "some", "some", "some", "all")
    other_sizes = ((0, 1, 1, 2), (3, 4, 5, 6, 7, 8), (12, 16, 17, 19, 33))

    def first_shape(self):
        if self.chance(0.2):
            return self.large_shape()
        self.dtype = self.any_type()
        shape = [self.size() for _ in range(self.random.choice((1, 2, 2, 3, 3, 4, 4, 4, 5)))]
        for size in self.symbols:
            if self.chance(0.6):
                shape[self.axis(shape)] = size
        while math.prod(shape) > 4000:
            shape[self.axis(shape)] = self.random.choice((1, 2, 3))
        return shape

    def large_shape(self):
        self.dtype = np.dtype(self.one_of("float32 float32 float32 float32 float16 uint8"))
        self.sizes, self.most_elements = self.large_sizes, 150_000
        small = self.random.choice((1, 2, BATCH))
        if self.chance(0.5):
            return [small, self.random.choice((LENGTH, 37, 70)), self.size()][small == 1 :]
        sides = [self.random.choice((LENGTH, 7, 12, 14, 17)) for _ in "hw"]
        return [small, self.random.choice(self.large_sizes[:6]), *sides]

    def add_wide_layer(self, x, shape):
        if self.sizes is self.large_sizes:
            super().add_wide_layer(x, shape)


class Layouts(Steps):
    """Longer float32 graphs, dense in what the graph passes rewrite: views, layouts and joins."""

    steps = """binary binary concat conv conv expand gather layer_norm matmul pad pool reduce
        reshape reshape slice softmax transpose unary"""
    node_counts = range(2, 13)
    sizes = (1, 2, 3, 4, 5, 6, 8, 16, 18, 32)
    symbols = {BATCH: "batch"}

    def first_shape(self):
        shape = self.shape_within(2000, self.random.choice((2, 3, 4, 4, 4)))
        if self.chance(0.4):
            shape[self.random.choice((0, 0, 1))] = BATCH
        return shape


class AnySize(Steps):
    """Float32 graphs with a symbol on any axis, of steps that mostly fit whatever its size is."""

    steps = """activation axis_pad binary binary broadcast_matmul concat edge_gather grouped_window
        grouped_window layer_norm log_softmax mask minimum open_slice other_reduce reduce
        running_sum self_attention shape_arithmetic softmax split_axis transpose unary"""
    node_counts = range(3, 13)
    symbols = {BATCH: "batch", LENGTH: "length", WIDTH: "width"}
    sizes = (1, 2, 3, 5, 8, 16, 17, 24, 31, 32, *symbols, *symbols)
    most_elements = 50_000
    other_sizes = ((1, 2), (3, 7), (16, 17))

    def first_shape(self):
        return self.shape_within(20_000, self.random.randint(2, 4))
