"""The exceptions that Variform raises on purpose."""


class Error(Exception):
    """Base of every error that Variform raises on purpose."""


class CompileError(Error):
    """A model, a schedule or some IR can't be compiled."""


class UnreadableModelError(CompileError):
    """A file or some bytes hold no model."""


class LoadError(Error):
    """A module is missing, damaged, or made for another version of Variform."""


class DeviceError(Error):
    """A device is missing, can't run any of a module's variants, or has run out of memory."""


class InputError(Error):
    """The inputs of a call don't fit the model."""


def missing_package(user: str, cause: ModuleNotFoundError) -> Error:
    """For a machine that has only what it takes to run modules."""
    return Error(f"{user} needs the package {cause.name}: install Variform with its dependencies")
