"""Ops on whole tensors."""

import math
from typing import Any

import numpy as np

from variform.dialects import flow, linalg, nn, tensor
from variform.dialects.arith import Array
from variform.dialects.interfaces import shaped_type
from variform.ir.types import FloatType, dtype_of
from variform.reference.frame import Frame, Rule
from variform.runtime import entropy


def _empty(op: tensor.EmptyOp, frame: Frame) -> list[Array]:
    """Holds a value that shows up in the answer if anything reads it."""
    element = shaped_type(op.result).element
    poison = np.asarray(math.nan if isinstance(element, FloatType) else 0x5B)
    return [np.broadcast_to(poison.astype(dtype_of(element)), frame.integers(op.result_shape(0)))]


def _extract(op: tensor.ExtractOp, frame: Frame) -> list[Any]:
    source, positions = frame[op.tensor], frame.read(op.indices)
    for position, size in zip(positions, source.shape, strict=True):
        if (((position < 0) | (position >= size)) & frame.active).any():
            op.fail(f"reads outside a tensor of shape {source.shape}")
    clamped = (np.clip(at, 0, size - 1) for at, size in zip(positions, source.shape, strict=True))
    return [source[tuple(clamped)]]


def _box(op: tensor.SliceOp, frame: Frame, whole: Array) -> Array:
    offsets, sizes, strides = map(frame.integers, (op.offsets, op.sizes, op.strides))
    slices = []
    for offset, size, stride, limit in zip(offsets, sizes, strides, whole.shape, strict=True):
        last = offset + (size - 1) * stride
        if size < 0 or (size and not (0 <= offset < limit and 0 <= last < limit)):
            op.fail(f"reaches outside a tensor of shape {whole.shape}")
        stop = last + stride if last + stride >= 0 else None
        slices.append(slice(offset, stop, stride) if size else slice(0, 0))
    return whole[(*slices, ...)]


def _extract_slice(op: tensor.ExtractSliceOp, frame: Frame) -> list[Array]:
    # The result's type may leave out dimensions of size 1.
    return [_box(op, frame, frame[op.source]).reshape(frame.integers(op.result_shape(0)))]


def write_slice(op: tensor.InsertingOp, frame: Frame, destination: Array) -> None:
    part, source = _box(op, frame, destination), frame[op.source]
    if np.squeeze(part).shape != np.squeeze(source).shape:
        op.fail(f"puts a tensor of shape {source.shape} into a slice of shape {part.shape}")
    part[...] = source.reshape(part.shape)


def _insert_slice(op: tensor.InsertSliceOp, frame: Frame) -> list[Array]:
    result = np.array(frame[op.destination])
    write_slice(op, frame, result)
    return [result]


def _view(op: flow.ViewOp, frame: Frame) -> list[Array]:
    source, shape = frame[op.source], tuple(frame.integers(op.result_shape(0)))
    must_match = isinstance(op, flow.TieShapeOp)
    if math.prod(shape) != source.size or (must_match and shape != source.shape):
        op.fail(f"can't give the shape {shape} to a tensor of shape {source.shape}")
    return [source.reshape(shape)]


def _softmax(op: linalg.SoftmaxOp, frame: Frame) -> list[Array]:
    x = frame[op.input].astype(np.float64)
    weights = np.exp(x - x.max(op.dimension, keepdims=True, initial=-np.inf))
    return [weights / weights.sum(op.dimension, keepdims=True)]


def _layer_norm(op: nn.LayerNormOp, frame: Frame) -> list[Array]:
    x = frame[op.input].astype(np.float64)
    if not x.size:
        return [x]
    axes = tuple(range(op.axis, x.ndim))
    centered = x - x.mean(axes, keepdims=True)
    return [centered / np.sqrt(np.square(centered).mean(axes, keepdims=True) + op.epsilon)]


RULES: dict[type, Rule] = {
    tensor.EmptyOp: _empty,
    tensor.DimOp: lambda op, frame: [np.asarray(frame[op.source].shape)[frame[op.axis]]],
    tensor.ExtractOp: _extract,
    tensor.ExtractSliceOp: _extract_slice,
    tensor.InsertSliceOp: _insert_slice,
    flow.ViewOp: _view,
    flow.EntropyOp: lambda op, frame: [entropy.draw()],
    linalg.FillOp: lambda op, frame: [np.broadcast_to(frame[op.value], frame[op.output].shape)],
    linalg.SoftmaxOp: _softmax,
    nn.LayerNormOp: _layer_norm,
}
