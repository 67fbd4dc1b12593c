"""ONNX Runtime's exceptions. Each is also the `variform.Error` that fits."""

from variform.errors import (
    CompileError,
    DeviceError,
    Error,
    InputError,
    LoadError,
    UnreadableModelError,
)


class Fail(Error):
    """A failure that has no class of its own."""


class InvalidArgument(InputError):
    """The arguments of a call don't fit the model."""


class NoSuchFile(CompileError, LoadError):
    """The model's file is missing."""


class InvalidProtobuf(CompileError):
    """The file or the bytes are not an ONNX model."""


class ModelLoadCanceled(Error):
    """The options' flag for that was set."""


# Nothing here raises the rest. Programs name them in `except` clauses.
class DeviceReset(Error): ...


class EPFail(Error): ...


class EngineError(Error): ...


class InvalidGraph(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


class NotImplemented(Error): ...


class RuntimeException(Error): ...


class MissingInput(InvalidArgument, ValueError):
    """ONNX Runtime raises `ValueError` for this."""


class _CompileFail(Fail, CompileError): ...


class _LoadFail(Fail, LoadError): ...


class _DeviceFail(Fail, DeviceError): ...


_TRANSLATIONS: dict[type[Error], type[Error]] = {
    InputError: InvalidArgument,
    UnreadableModelError: InvalidProtobuf,
    CompileError: _CompileFail,
    LoadError: _LoadFail,
    DeviceError: _DeviceFail,
    Error: Fail,
}


def translated(error: Error) -> Error:
    if type(error).__module__ == __name__:
        return error
    return next(new for old, new in _TRANSLATIONS.items() if isinstance(error, old))(str(error))
