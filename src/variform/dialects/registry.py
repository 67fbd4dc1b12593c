"""The dialects that ship with Variform."""

from variform.dialects.arith import ARITH
from variform.dialects.cf import CF
from variform.dialects.flow import FLOW
from variform.dialects.func import FUNC
from variform.dialects.linalg import LINALG
from variform.dialects.math import MATH
from variform.dialects.nn import NN
from variform.dialects.scf import SCF
from variform.dialects.tensor import TENSOR

STANDARD_DIALECTS = (
    ARITH,
    CF,
    FLOW,
    FUNC,
    LINALG,
    MATH,
    NN,
    SCF,
    TENSOR,
)
