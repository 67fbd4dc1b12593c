"""ONNX Runtime's `InferenceSession`. With a compiled or cached module, it needs only NumPy."""

import os
import time
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from variform.errors import Error
from variform.files import PathLike
from variform.onnxruntime.binding import IOBinding
from variform.onnxruntime.errors import InvalidArgument, MissingInput, ModelLoadCanceled, translated
from variform.onnxruntime.options import (
    RunOptions,
    SessionOptions,
    changes_of,
    check_terminate,
    own_options,
)
from variform.onnxruntime.profiling import Profile
from variform.onnxruntime.providers import CPU, candidates
from variform.onnxruntime.serving import Server, open_source
from variform.onnxruntime.signature import ModelMetadata, NodeArg, model_metadata
from variform.onnxruntime.values import OrtValue, content_of
from variform.runtime.devices import check_system
from variform.runtime.interpreter import getter
from variform.runtime.recording import Timing
from variform.runtime.stopping import stop_check

if TYPE_CHECKING:
    from concurrent.futures import Executor


class InferenceSession:
    """Runs a compiled module, or an ONNX model, which it compiles for this machine and caches."""

    def __init__(
        self,
        path_or_bytes: PathLike | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Any = None,
        **kwargs: Any,
    ) -> None:
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        options = own_options(self._sess_options)
        if options._cancels_load:
            raise ModelLoadCanceled("the options' flag to cancel the load is set")
        if path := options.optimized_model_filepath:
            warnings.warn(f"Variform has no optimized ONNX model to write to {path}", stacklevel=2)
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        self._profile_start = self._profile.start_ns if self._profile else 0
        start = time.perf_counter()
        self._threads = options.intra_op_num_threads if options.intra_op_num_threads > 0 else None
        self._changes = changes_of(options)
        self._enable_fallback = bool(int(kwargs.get("enable_fallback", True)))
        try:
            check_system()
            self._source = open_source(path_or_bytes)
        except Error as error:
            raise translated(error) from None
        # Private in ONNX Runtime, but other packages read them.
        is_bytes = isinstance(path_or_bytes, bytes)
        self._model_path = None if is_bytes else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if is_bytes else None
        self._start(providers or options._providers, provider_options)
        if self._profile:
            self._profile.add("session_initialization", start)
            self._save_profile = weakref.finalize(self, self._profile.save)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs, or all of them for None."""
        if isinstance(output_names, str):
            raise InvalidArgument(f"output names come in a list, such as [{output_names!r}]")
        # A graph may list one output twice.
        names = output_names or self._output_names
        if output_names and not self._known_outputs.issuperset(names):
            unknown = next(name for name in names if name not in self._known_outputs)
            known = ", ".join(dict.fromkeys(self._output_names))
            raise InvalidArgument(f"there is no output {unknown!r}; there are {known}")
        if isinstance(input_feed, dict):
            for value in input_feed.values():
                if type(value) is OrtValue:
                    input_feed = {name: content_of(each) for name, each in input_feed.items()}
                    break
        try:
            if run_options is not None or self._profile is not None:
                outputs = self._run_watched(names, input_feed, run_options)
            elif output_names:
                outputs = self._server.run(names, input_feed, False, None)
            else:
                return list(self._in_order(self._server.run_whole(input_feed)))
        except Error as error:
            raise self._explained(error, input_feed) from None
        return [outputs[name] for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, dict(input_dict_ort_values), run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Another thread calls `callback` with the outputs, `user_data`, and any error's text."""
        feed = dict(input_feed)

        def call() -> None:
            try:
                outputs, problem = self.run(output_names, feed, run_options), ""
            except Exception as error:  # The callback is the only way to tell the caller.
                outputs, problem = [], str(error)
            callback(outputs, user_data, problem)

        # Asking for the result has the executor log an exception from the callback.
        _executor(os.getpid()).submit(call).add_done_callback(lambda future: future.result())

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding._run(self, run_options)

    create_ortvalue_from_shape_and_type = staticmethod(OrtValue.ortvalue_from_shape_and_type)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._server.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._server.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._server.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return model_metadata(self._server.metadata)

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {self._provider.name: dict(self._provider.options), CPU: {}}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Any = None
    ) -> None:
        self._start(providers, provider_options)

    def disable_fallback(self) -> None:
        """From now on, a provider that can't run the model is an error."""
        self._enable_fallback = False

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    def end_profiling(self) -> str:
        """Writes the profile, and gives its file's name. That is empty if there is none."""
        profile, self._profile = self._profile, None
        return (profile and self._save_profile()) or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile_start

    def _start(self, providers: Sequence[Any] | None, provider_options: Any) -> None:
        for provider in candidates(providers, provider_options):
            try:
                self._server = Server(self._source, self._changes, provider.open(self._threads))
                break
            except Error as error:
                if provider.name == CPU or not self._enable_fallback:
                    raise translated(error) from None
                warnings.warn(f"Variform goes on without {provider.name}: {error}", stacklevel=3)
        self._provider = provider
        self._output_names = [each.name for each in self._server.outputs]
        self._known_outputs = set(self._output_names)
        self._in_order = getter(self._output_names)

    def _run_watched(
        self, names: Sequence[str], feed: Mapping[str, Any], options: Any
    ) -> Mapping[str, Any]:
        """A call that may be stopped or profiled."""
        options = options or RunOptions()
        check, only_these = partial(check_terminate, options), options.only_execute_path_to_fetches
        profile, start = self._profile, time.perf_counter()
        timings: list[Timing] = []
        check()
        token = stop_check.set(check)
        try:
            outputs = self._server.run(names, feed, only_these, timings if profile else None)
        finally:
            stop_check.reset(token)
        check()
        if profile:
            profile.add_call(start, timings, self._provider.name)
        return outputs

    def _explained(self, error: Error, feed: Any) -> Error:
        error = translated(error)
        if isinstance(error, InvalidArgument) and isinstance(feed, Mapping):
            required = (arg for arg in self._server.inputs if not arg.type.startswith("optional"))
            if any(arg.name not in feed for arg in required):
                return MissingInput(str(error))
        return error


@cache
def _executor(process: int) -> "Executor":
    """One for each process, since a forked child has none of its parent's threads."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="variform")
