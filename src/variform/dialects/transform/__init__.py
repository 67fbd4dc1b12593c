"""The Transform dialect: scripts that say how to transform other IR, the payload."""

from variform.dialects.transform import base, gpu, kernel, model, tune, upstream
from variform.ir.context import Dialect

TRANSFORM = Dialect.of_modules("transform", [base, upstream, tune, kernel, gpu, model])
