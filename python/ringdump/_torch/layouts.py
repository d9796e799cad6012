"""How a rank's part is cut from a whole tensor, in no framework's terms, and the `shard` that follows from that."""

import functools
import json
from typing import Any, NamedTuple

Span = tuple[int, int]  # A start and a length.


class Cut(NamedTuple):
    """A dimension is chunked into `blocks`, and each of those into `parts`. The rank has one part of each block."""

    dim: int
    part: int
    parts: int
    blocks: int = 1


class Layout(NamedTuple):
    cuts: tuple[Cut, ...] | None = ()  # In the order in which they are made. None if the values are no plain part.
    term: int = 0
    terms: int = 1
    divisor: int = 1
    has_part: bool = True  # False on a rank outside the mesh.
    words: tuple[str, ...] = ()  # The framework's own.


def _chunk(size: int, part: int, parts: int) -> Span:
    """As torch.chunk, with empty parts at the end where that gives too few."""
    most = -(-size // parts)
    start = min(part * most, size)
    return start, min(most, size - start)


def _cut(spans: list[Span], cut: Cut) -> list[Span]:
    size = sum(length for _, length in spans)
    kept: list[Span] = []
    for block in range(cut.blocks):
        block_start, block_size = _chunk(size, block, cut.blocks)
        skipped, wanted = _chunk(block_size, cut.part, cut.parts)
        skipped += block_start
        for start, length in spans:
            taken = min(length - skipped, wanted)
            if taken > 0 and kept and sum(kept[-1]) == start + skipped:
                kept[-1] = (kept[-1][0], kept[-1][1] + taken)
            elif taken > 0:
                kept.append((start + skipped, taken))
            wanted -= max(taken, 0)
            skipped = max(skipped - length, 0)
    return kept


def _offset(cuts: tuple[Cut, ...], shape: tuple[int, ...], own_shape: tuple[int, ...]) -> list[Any] | None:
    spans = [[(0, size)] for size in shape]
    for cut in cuts:
        spans[cut.dim] = _cut(spans[cut.dim], cut)
    if tuple(sum(length for _, length in found) for found in spans) == own_shape:
        return [
            found if len(found) > 1 else found[0][0] if found else size
            for found, size in zip(spans, shape, strict=True)
        ]
    return None  # The program made this part itself, and cut it in another way.


@functools.lru_cache(maxsize=4096)
def shard_of(layout: Layout, shape: tuple[int, ...], own_shape: tuple[int, ...]) -> str:
    """The attribute `shard`, as JSON."""
    shard: dict[str, Any] = {"shape": shape}
    if not layout.has_part:
        shard["start"] = 0
    elif layout.cuts is not None and (offset := _offset(layout.cuts, shape, own_shape)) is not None:
        shard["offset"] = offset
        if layout.terms > 1:
            shard["term"] = [layout.term, layout.terms]
        if layout.divisor > 1:
            shard["divisor"] = layout.divisor
    if layout.words:
        shard["placements"] = layout.words
    return json.dumps(shard)
