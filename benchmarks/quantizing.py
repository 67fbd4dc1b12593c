"""Static quantization of the image classifiers, by ONNX Runtime's quantizer."""

import numpy as np

# The format, the activations' type, a scale for each channel, and weights of 7 bits.
FORMS = {
    "qdq": ("QDQ", "QUInt8", True, False),
    "qdq-7bit": ("QDQ", "QUInt8", True, True),
    "qdq-s8": ("QDQ", "QInt8", True, False),
    "qoperator": ("QOperator", "QUInt8", False, False),
    "qoperator-7bit": ("QOperator", "QUInt8", False, True),
}
MODELS = {
    f"{model}-{form}": (model, form)
    for model in ("resnet18", "resnet50", "mobilenetv2")
    for form in FORMS
}


def pictures():
    return np.random.default_rng(1).standard_normal((2, 1, 3, 224, 224), np.float32)


class _Samples:
    def __init__(self):
        self._pictures = iter(pictures())

    def get_next(self):
        picture = next(self._pictures, None)
        return None if picture is None else {"pixel_values": picture}


def write_quantized(original, form, path):
    from onnxruntime import quantization  # It is slow to import.

    layout, activations, per_channel, reduce_range = FORMS[form]
    quantization.quantize_static(
        original,
        path,
        _Samples(),
        quant_format=quantization.QuantFormat[layout],
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType.QInt8,
        per_channel=per_channel,
        reduce_range=reduce_range,
    )
