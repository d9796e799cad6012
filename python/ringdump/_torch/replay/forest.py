"""The models of one step, as one. The first has its modules' own names, and the others are "/1", "/2" and so on."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from ringdump._torch.tree import Tree


def root_name(number: int) -> str:
    return f"/{number}" if number else ""


def root_of(name: str) -> str:
    """That of the model which has this module or tensor."""
    return name.partition(".")[0] if name.startswith("/") else ""


def joined(root: str, name: str) -> str:
    return f"{root}.{name}" if root and name else root or name


class Forest:
    def __init__(self, trees: dict[str, Tree]) -> None:
        self.trees = trees  # By the name of the root.

    @property
    def modules(self) -> list[tuple[str, nn.Module]]:
        return [(joined(root, name), module) for root, tree in self.trees.items() for name, module in tree.modules]

    @property
    def types(self) -> dict[str, str]:
        return {joined(root, name): kind for root, tree in self.trees.items() for name, kind in tree.types.items()}

    def members(self, table_of: Callable[[nn.Module], Any]) -> Iterator[tuple[str, nn.Module, Tensor]]:
        for root, tree in self.trees.items():
            for name, module, tensor in tree.members(table_of):
                yield joined(root, name), module, tensor
