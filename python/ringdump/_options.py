"""From a config and keywords to the layers of text that the engine takes."""

import json
import os
import signal
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]
Config: TypeAlias = "StrPath | Mapping[str, Any] | None"


class SealedConfig(dict[str, Any]):
    """A config that RINGDUMP_CONFIG does not go over."""


def _option_text(option: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return f"{Decimal(str(value)):f}"
    if isinstance(value, signal.Signals):
        return value.name
    if option == "file_mode" and isinstance(value, int):
        return f"{value:o}"
    if isinstance(value, range) and value.step == 1 and value:
        return f"{value[0]}-{value[-1]}"
    return json.dumps(value, default=_as_list)


def _as_list(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def process_group_options(config: Config, options: Mapping[str, Any]) -> dict[str, int]:
    """The rank and world size of torch.distributed, unless the user gives a rank. A group of one says nothing."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return {}
    section = config.get("ringdump") if isinstance(config, Mapping) else None
    has_rank = any(isinstance(given, Mapping) and given.get("rank") is not None for given in (section, options))
    if has_rank or distributed.get_world_size() == 1:
        return {}
    return {"rank": distributed.get_rank(), "world_size": distributed.get_world_size()}


def layers_of(config: Config, options: Mapping[str, Any]) -> list[tuple[str | None, bytes]]:
    """Each layer is (None, JSON), ("", the path of a file) or (option, value). A later one overrides an earlier."""
    layers: list[tuple[str | None, bytes]] = []
    if isinstance(config, SealedConfig):
        layers.append((None, b""))
    if isinstance(config, Mapping):
        layers.append((None, json.dumps(dict(config), default=os.fspath).encode()))
    elif config is not None:
        layers.append(("", os.fsencode(config)))
    for option, value in options.items():
        if value is not None:
            layers.append((option, _option_text(option, value).encode()))
    return layers
