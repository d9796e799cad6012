"""A model in ONNX Runtime, twice: as it is, and as a copy in which every node's result is an output."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ringdump import _core
from ringdump._dumper import Dumper
from ringdump._tracker import Tracker
from ringdump._warnings import warn

try:
    import onnx.inliner
    import onnxruntime

    from ringdump._onnx_graph import Value, computed_values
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


class TappedSession:
    def __init__(self, file: str, providers: Sequence[Any]) -> None:
        model = onnx.load(file, load_external_data=False)
        self._untouched = onnxruntime.InferenceSession(file, providers=list(providers))
        self._results = [output.name for output in self._untouched.get_outputs()]

        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        self._values = computed_values(model.graph)
        for value in self._values:
            if value.name not in self._results:
                model.graph.output.add(name=value.name)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.path.dirname(file))
        self._tapped = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=list(providers))
        self._types = {output.name: output.type for output in self._tapped.get_outputs()}

    def run_untouched(self, feeds: Mapping[str, Any]) -> list[Any]:
        return list(self._untouched.run(None, dict(feeds)))

    def record(self, feeds: Mapping[str, Any], outputs: list[Any], dumper: Dumper) -> None:
        """Record one pass in the current step. `outputs` are what the untouched model gave."""
        tracker = dumper._tracker
        for name, feed in feeds.items():
            tap = tracker.core.tap(name, "", "", _core.KINDS["input"], 0, _core.TAP_MODEL, 0)
            tap.hook(_CURRENT_STEP, 0, feed.numpy() if isinstance(feed, onnxruntime.OrtValue) else feed)

        taps = {value: self._tap_of(value, tracker) for value in self._values}
        wanted = [value.name for value, tap in taps.items() if tap.selected() or value.name in self._results]
        wanted = [name for name in wanted if self._types[name] in _NUMERIC_TYPES]
        try:
            arrays = dict(zip(wanted, self._tapped.run(wanted, dict(feeds)), strict=True)) if wanted else {}
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            for tap in taps.values():
                tracker.complain(tap, RuntimeError(f"the tapped copy of the model failed: {error}"))
            return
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
        attributes["tapping_change"] = change
    return attributes


def _warn_of_change(changes: dict[str, float]) -> None:
    worst = max(changes, key=changes.__getitem__, default=None)
    if worst is not None and changes[worst] > _ROUNDING:
        warn(
            f"tapping changed the output {worst!r} by a relative {changes[worst]:.2g}. "
            "The records come from a copy in which no nodes are fused, and the returned outputs from the model itself."
        )
