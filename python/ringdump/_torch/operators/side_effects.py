"""Where PyTorch computes differently while any dispatch mode is on.

It then takes every tensor for a subclass, and avoids shortcuts that look at values or leave results out. These are the
paths whose bits change on a CPU, among the samples of PyTorch's own `op_db` and `module_db`.
"""

from ringdump._torch import compat

_OPERATORS = {
    "_linalg_svd": "singular values without their vectors (svdvals, cond, and the nuclear and spectral norms)",
    "_linalg_eigh": "eigenvalues without their vectors (eigvalsh)",
}
_PRODUCT = "the gradient of prod"
_NODES = {
    "ProdBackward0": _PRODUCT,
    "ProdBackward1": _PRODUCT,
    "CumprodBackward0": "the gradient of cumprod",
    "MaskedFillBackward1": "the gradient of masked_fill's value, if that is a tensor",
}


def warning_for(operator: str, node: str) -> str | None:
    """The text is the same for every site of one path, so that a job gets it once."""
    what = _NODES.get(node) or _OPERATORS.get(operator)
    if what is None:
        return None
    return (
        f"while operators are recorded, PyTorch has another way to compute {what}. The last bits may differ from "
        "those of a run without operators=True, so compare exactly only with runs that have it too"
    )


def compilation_warning() -> str | None:
    """For a job that has called `torch.compile` on a torch whose compiler cannot ignore a mode."""
    if compat.COMPILES_OPS or not compat.compile_was_called():
        return None
    return "while operators are recorded, a torch before 2.11 may run compiled code eagerly, or compile it again"
