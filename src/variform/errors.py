"""The exceptions that Variform raises on purpose."""


class Error(Exception):
    """Base of every error that Variform raises on purpose."""


class CompileError(Error):
    """A model, a schedule or some IR can't be compiled."""
