"""What a dashboard is sent for one step, and the names of its series."""

from dataclasses import dataclass, field


@dataclass
class Points:
    step: int
    time_s: float
    numbers: dict[str, float]
    histograms: dict[str, tuple[list[int], list[int]]] = field(default_factory=dict)  # The counts, and their edges.


def tag_of(model: str, name: str, kind: str, phase: str, index: int, call: int = 0) -> str:
    """Such as "Net/layers.0/output.call1". An empty model, training, and an index or call of 0 are left out."""
    if phase != "training":
        kind += f".{phase}"
    if index:
        kind += f".index{index}"
    if call:
        kind += f".call{call}"
    return "/".join(part for part in (model, name, kind) if part)
