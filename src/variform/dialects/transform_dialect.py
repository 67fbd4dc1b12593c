"""The Transform dialect, gathered from the files that declare its ops."""

from variform.dialects.transform import CORE_TRANSFORM
from variform.dialects.transform_gpu import GPU_TRANSFORM
from variform.dialects.transform_tune import TUNE_TRANSFORM
from variform.dialects.transform_variform import VARIFORM_TRANSFORM
from variform.ir.context import Dialect

TRANSFORM = Dialect(
    "transform",
    (*CORE_TRANSFORM.ops, *TUNE_TRANSFORM.ops, *VARIFORM_TRANSFORM.ops, *GPU_TRANSFORM.ops),
    CORE_TRANSFORM.attributes,
)
