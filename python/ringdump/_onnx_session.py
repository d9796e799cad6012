"""A model in ONNX Runtime, twice: as it is, and as a copy in which every node's result is an output."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ringdump import _core
from ringdump._dumper import Dumper
from ringdump._guard import describe, is_for_the_job
from ringdump._tracker import Tracker
from ringdump._warnings import warn

try:
    import onnx.inliner
    import onnxruntime

    from ringdump._onnx_graph import Value, computed_values, external_locations
except ImportError as error:
    raise ImportError(f"ringdump.onnx needs `pip install onnx onnxruntime`: {error}") from error

_ROUNDING = 1e-5  # Fusing f32 nodes changes a result by less than this.
_CURRENT_STEP = -1
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
# ONNX Runtime gives these types as NumPy arrays of numbers.
_NUMERIC_TYPES = {f"tensor({name})" for name in ("float", "double", "float16", "bool", *_INTEGERS)}


def _relative_change(untouched: Any, tapped: Any) -> float:
    """The relative L2 error. It is 1 where no such figure exists, as between two shapes, or a NaN and a number."""
    if untouched.shape != tapped.shape:
        return 1.0
    differs = (untouched != tapped) & ~(np.isnan(untouched) & np.isnan(tapped))
    if not differs.any():
        return 0.0
    with np.errstate(all="ignore"):
        error = np.linalg.norm(untouched[differs].astype(np.float64) - tapped[differs])
        change = float(error / np.linalg.norm(untouched[np.isfinite(untouched)].astype(np.float64)))
    return change if math.isfinite(change) else 1.0


def _version_of(file: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Session:
    """The model as it is. Its errors are the caller's own."""

    def __init__(self, file: str, providers: Sequence[Any]) -> None:
        self._versions = {file: _version_of(file)}  # Those of its external data join when the copy is made.
        self._untouched = onnxruntime.InferenceSession(file, providers=list(providers))
        self._file, self._providers = file, providers
        self._copy: _TappedCopy | None = None
        self._failure: str | None = None

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        return list(self._untouched.run(None, dict(feeds)))

    def is_current(self) -> bool:
        return all(_version_of(file) == version for file, version in self._versions.items())

    def record(self, feeds: Mapping[str, Any], outputs: list[Any], dumper: Dumper) -> None:
        """Record one pass in the current step. `outputs` are what the untouched model gave."""
        tracker = dumper._tracker
        for name, feed in feeds.items():
            tap = tracker.core.tap(name, "", "", _core.KINDS["input"], 0, _core.TAP_MODEL, 0)
            tap.hook(_CURRENT_STEP, 0, feed.numpy() if isinstance(feed, onnxruntime.OrtValue) else feed)
        self._tapped_copy().record(feeds, outputs, tracker)

    def _tapped_copy(self) -> "_TappedCopy":
        """A copy that could not be made is not tried at every call, since loading a model takes long."""
        if self._failure is not None:
            raise RuntimeError(self._failure)
        if self._copy is None:
            try:
                model = onnx.load(self._file, format="protobuf", load_external_data=False)
                data_folder = self._resolve_external_data(model)
                self._copy = _TappedCopy(model, data_folder, self._providers)
            except Exception as error:
                if is_for_the_job(error):
                    raise
                self._failure = f"the tapped copy of the model could not be made: {describe(error)}"
                raise RuntimeError(self._failure) from None
        return self._copy

    def _resolve_external_data(self, model: Any) -> str:
        """Name each file without links, and return the folder that the new names start from.

        For a model that is passed as bytes, ONNX Runtime refuses a link that leaves that folder, and the Hugging Face
        cache is made of such links. It has accepted these files already, for the untouched model.
        """
        folder = os.path.dirname(self._file)
        entries = list(external_locations(model))
        paths = {entry.value: os.path.join(folder, entry.value) for entry in entries}
        self._versions |= {path: _version_of(path) for path in paths.values()}
        targets = {location: os.path.realpath(path) for location, path in paths.items()}
        root = os.path.commonpath([os.path.dirname(target) for target in targets.values()] or [folder])
        for entry in entries:
            entry.value = os.path.relpath(targets[entry.value], root)
        return root


class _TappedCopy:
    def __init__(self, model: Any, data_folder: str, providers: Sequence[Any]) -> None:
        self._results = [output.name for output in model.graph.output]
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        self._values = computed_values(model.graph)
        for value in self._values:
            if value.name not in self._results:
                model.graph.output.add(name=value.name)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", data_folder)
        self._tapped = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=list(providers))
        self._types = {output.name: output.type for output in self._tapped.get_outputs()}

    def record(self, feeds: Mapping[str, Any], outputs: list[Any], tracker: Tracker) -> None:
        taps = {value: self._tap_of(value, tracker) for value in self._values}
        wanted = [value.name for value, tap in taps.items() if tap.selected() or value.name in self._results]
        wanted = [name for name in wanted if self._types[name] in _NUMERIC_TYPES]
        arrays = dict(zip(wanted, self._tapped.run(wanted, dict(feeds)), strict=True)) if wanted else {}
        changes = {
            name: _relative_change(output, arrays[name])
            for name, output in zip(self._results, outputs, strict=True)
            if name in arrays
        }

        for value, tap in taps.items():
            if not tap.selected():
                continue
            if value.name in arrays:
                attributes = _attributes_of(value, arrays[value.name], changes.get(value.name))
                tap.dump(arrays.pop(value.name), _CURRENT_STEP, 0, tracker.attributes(attributes))
            else:
                tap.skip(f"ONNX Runtime cannot give a {self._types[value.name]} as an array of numbers")
            if value.has_subgraph:
                tap.skip(f"the nodes inside this {value.op_type} are not recorded")
        _warn_of_change(changes)

    def _tap_of(self, value: Value, tracker: Tracker) -> _core.Tap:
        flags = _core.TAP_MODEL if value.name in self._results else 0
        return tracker.core.tap(value.name, "", value.op_type, _core.KINDS["output"], 0, flags, 0)


def _attributes_of(value: Value, array: Any, change: float | None) -> dict[str, Any]:
    attributes: dict[str, Any] = {"node": value.node[:1000]}
    if value.weights and (value.weights != "F16" or array.dtype != np.float16):
        attributes["weights"] = value.weights
    if change is not None:
        attributes["tapping_change"] = float(f"{change:.3g}")  # A dumper keeps each distinct set of attributes.
    return attributes


def _warn_of_change(changes: dict[str, float]) -> None:
    worst = max(changes, key=changes.__getitem__, default=None)
    if worst is not None and changes[worst] > _ROUNDING:
        warn(
            f"tapping changed the output {worst!r} by a relative {changes[worst]:.2g}. "
            "The records come from a copy in which no nodes are fused, and the returned outputs from the model itself."
        )
