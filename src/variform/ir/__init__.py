"""The IR core. It knows no dialect but builtin."""

# These give attributes and ops their `str`, so they come before any other use of the package.
from variform.ir import attribute_printer, printer  # noqa: F401
