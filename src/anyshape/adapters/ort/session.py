"""`InferenceSession`, which accepts the calls that ONNX Runtime does by compiling again when it must."""

from __future__ import annotations

import collections
import contextlib
import functools
import json
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anyshape.adapters.ort.declarations import ModelMetadata, NodeArg
from anyshape.adapters.ort.options import RunOptions, SessionOptions, check_options
from anyshape.adapters.ort.source import Source
from anyshape.adapters.ort.values import IOBinding, OrtValue
from anyshape.errors import AnyshapeError, InvalidInput, InvalidModel, Unsupported
from anyshape.runtime.arguments import check_names
from anyshape.runtime.model import Model

_PROVIDER = "CPUExecutionProvider"


class MissingInput(InvalidInput, ValueError):
    """ONNX Runtime raises a ValueError for this."""


def _stop_if_terminated(run_options: RunOptions) -> None:
    if run_options.terminate:
        raise AnyshapeError("the run was stopped, as the terminate flag of its options is set")


def get_available_providers() -> list[str]:
    return [_PROVIDER]


class InferenceSession:
    """The model is compiled as it is declared. These calls each need another form, which is compiled at the first:

    - one that feeds an input that has an initializer;
    - one that gives two sizes to axes that share a name;
    - one that gives a new rank to an input that is declared with none, or as a scalar.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **_: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"cannot load a model from a {type(path_or_bytes).__name__}; give a path or bytes")
        self.set_providers(providers, provider_options)
        self._options = sess_options or SessionOptions()
        check_options(self._options)
        # These are private in ONNX Runtime too, but libraries read them.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        self._threads = max(self._options.intra_op_num_threads, 0) or None
        self._fixed = dict(getattr(self._options, "fixed_dimensions", {}))
        self._source = Source(path_or_bytes, self._options)
        if self._options.optimized_model_filepath:
            self._source.save(Path(self._options.optimized_model_filepath))
        self._inputs, self._overridable = self._declared("inputs"), self._declared("overridable")
        self._output_names = [port["name"] for port in self._source.declared["outputs"]]
        self._lock = threading.Lock()
        self._forms: dict[str, Model] = {}
        self._names_apart = False
        self._latest: Model | None = None
        if not self._source.declared["unranked"]:
            self._latest = self._form(self._inputs, {})

    def _declared(self, kind: str) -> list[NodeArg]:
        ports = self._source.declared[kind]
        return [NodeArg(port["name"], port["type"], [self._fixed.get(n, n) for n in port["shape"]]) for port in ports]

    def _form(self, inputs: list[NodeArg], ranks: Mapping[str, int], names_apart: bool = False) -> Model:
        names_apart |= self._names_apart
        declared = {
            port["name"]: port["shape"] for kind in ("inputs", "overridable") for port in self._source.declared[kind]
        }
        shapes = {x.name: [None if names_apart and isinstance(n, str) else n for n in x.shape] for x in inputs}
        shapes = {name: shape for name, shape in shapes.items() if shape != declared[name]}
        shapes |= {name: [None] * rank for name, rank in ranks.items()}
        options = {"shapes": shapes, "fed": [x.name for x in inputs[len(self._inputs) :]]}
        key = json.dumps(options)
        try:
            with self._lock:
                if key not in self._forms:
                    self._forms[key] = self._source.compiled(options, self._threads)
                return self._forms[key]
        except InvalidModel:
            # The names may be what no shape can satisfy.
            counts = collections.Counter(n for x in inputs for n in x.shape if isinstance(n, str))
            if names_apart or max(counts.values(), default=0) < 2:
                raise
        model = self._form(inputs, ranks, names_apart=True)
        self._names_apart = True
        return model

    def _converted(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """ONNX Runtime's leniencies.

        None is an input that is not fed, a list's floats are truncated for an integer input, and any object but bytes
        in a tensor of strings, such as the NaN of a missing category, is its `str`.
        """
        values = {name: x.numpy() if isinstance(x, OrtValue) else x for name, x in feed.items() if x is not None}
        for x in self._inputs + self._overridable:
            given = values.get(x.name)
            if x.type.startswith(("tensor(int", "tensor(uint")) and isinstance(given, list):
                with contextlib.suppress(OverflowError, TypeError, ValueError):  # The model explains these.
                    values[x.name] = np.array(given, x.type.removeprefix("tensor(").removesuffix(")"))
            elif x.type == "tensor(string)" and isinstance(given, np.ndarray) and given.dtype == object:
                texts = [item if isinstance(item, bytes) else str(item) for item in given.flat]
                values[x.name] = np.array(texts, object).reshape(given.shape)
            elif x.type.startswith("optional("):
                values[x.name] = given
        return values

    def _form_for(self, feed: Mapping[str, Any]) -> Model:
        inputs = self._inputs + [x for x in self._overridable if x.name in feed]
        try:
            check_names([x.name for x in inputs], feed)
        except InvalidInput as error:
            raise (MissingInput(*error.args) if any(x.name not in feed for x in inputs) else error) from None
        try:
            shapes = {x.name: np.shape(feed[x.name]) if x._is_tensor else () for x in inputs}
        except ValueError:
            raise InvalidInput("an input is a list that is not rectangular") from None
        unranked = self._source.declared["unranked"]
        ranks = {x.name: len(shapes[x.name]) for x in inputs if not x.shape and (shapes[x.name] or x.name in unranked)}
        sizes = {pair for x in inputs for pair in zip(x.shape, shapes[x.name], strict=False) if pair[0] is not None}
        hopeless = any(declared != size for declared, size in sizes if isinstance(declared, int))
        return self._form(inputs, ranks, names_apart=len(sizes) > len(dict(sizes)) and not hopeless)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        poll = None
        if run_options is not None:
            poll = functools.partial(_stop_if_terminated, run_options)
            poll()
        # The form that served the last call nearly always serves this one, and checks it faster than Python can.
        model, results = self._latest, None
        if model is not None and len(input_feed) == len(model.input_names):
            try:  # noqa: SIM105 (`suppress` is slower)
                results = model._run_by_name(input_feed, poll)
            except InvalidInput:
                pass
        if results is None:
            input_feed = self._converted(input_feed)
            self._latest = model = self._form_for(input_feed)
            results = model._run_by_name(input_feed, poll)
        try:
            return [results[name] for name in output_names or self._output_names]
        except KeyError as error:
            raise InvalidInput(f"there is no output {error}; the known ones are: {self._output_names}") from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        # The caller may fill the same dict for its next call as soon as this one returns.
        names, feed = list(output_names or ()), dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(names, feed, run_options), ""
            except Exception as error:  # The caller is waiting for the callback, whatever went wrong.
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding.run(functools.partial(self.run, run_options=run_options))

    def get_inputs(self) -> list[NodeArg]:
        return self._declared("inputs")

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._declared("overridable")

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    @functools.cached_property
    def _outputs(self) -> list[NodeArg]:
        """As declared, corrected by each rank and size that the compiler derived."""
        outputs = self._declared("outputs")
        if not self._source.declared["unranked"] and not self._overridable:
            for output, port in zip(outputs, self._form(self._inputs, {}).signature.outputs, strict=True):
                names = output.shape if len(output.shape) == len(port.shape) else [None] * len(port.shape)
                sizes = [name if e.value is None else e.value for name, e in zip(names, port.shape, strict=True)]
                output.shape = sizes if output._is_tensor else []
        return outputs

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._source.declared["metadata"])

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        """Like ONNX Runtime, this warns of a provider that is not available, and runs on the CPU."""
        for provider in providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != _PROVIDER:
                warnings.warn(f"the provider '{name}' is not available; anyshape runs on the CPU", stacklevel=3)

    def disable_fallback(self) -> None:
        """There is one provider, so there is never a fallback."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        if self._options.enable_profiling:
            raise Unsupported("anyshape writes no ONNX Runtime profile; use `anyshape bench MODEL --profile`")
        return ""
