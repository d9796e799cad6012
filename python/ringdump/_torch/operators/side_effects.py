"""Where PyTorch computes differently while any dispatch mode is on."""

_OPERATORS: set[str] = set()
_NODES: set[str] = set()


def warning_for(operator: str, node: str) -> str | None:
    return None
