"""The dialects that ship with Variform."""

from variform.dialects.arith import ARITH
from variform.dialects.cf import CF
from variform.dialects.flow import FLOW
from variform.dialects.func import FUNC
from variform.dialects.gpu import GPU
from variform.dialects.hal import HAL
from variform.dialects.linalg import LINALG
from variform.dialects.math import MATH
from variform.dialects.memref import MEMREF
from variform.dialects.nn import NN
from variform.dialects.scf import SCF
from variform.dialects.spirv import SPIRV
from variform.dialects.tensor import TENSOR
from variform.dialects.util import UTIL
from variform.dialects.tile import TILE
from variform.dialects.transform import CORE_TRANSFORM
from variform.dialects.transform_gpu import GPU_TRANSFORM
from variform.dialects.transform_tune import TUNE_TRANSFORM
from variform.dialects.transform_variform import VARIFORM_TRANSFORM
from variform.dialects.vector import VECTOR
from variform.ir.context import Dialect

TRANSFORM = Dialect(
    "transform",
    (*CORE_TRANSFORM.ops, *TUNE_TRANSFORM.ops, *VARIFORM_TRANSFORM.ops, *GPU_TRANSFORM.ops),
    CORE_TRANSFORM.attributes,
)

STANDARD_DIALECTS = (
    ARITH,
    CF,
    FLOW,
    FUNC,
    GPU,
    HAL,
    LINALG,
    MATH,
    MEMREF,
    NN,
    SCF,
    SPIRV,
    TENSOR,
    UTIL,
    TILE,
    TRANSFORM,
    VECTOR,
)
