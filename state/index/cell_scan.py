"""The inner loop of a search among cells, in 16-bit integers."""

import itertools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

Rows = NDArray[np.int16]
Longs = NDArray[np.int64]
Scores = NDArray[np.int32]

NO_SCORE = np.iinfo(np.int32).min

_LANES = 16
_CACHE_LINE = 64


def zero_rows(count: int, dimension: int) -> Rows:
    """Padded to whole lanes, and placed so that no load straddles two cache lines."""
    width = dimension + -dimension % _LANES
    spare = np.zeros(count * width + _CACHE_LINE // 2, np.int16)
    first = -spare.ctypes.data % _CACHE_LINE // 2
    return spare[first : first + count * width].reshape(count, width)


@njit(cache=True, nogil=True)
def scan(
    rows: Rows, first_place: int, queries: Rows, asking: Longs, scores: Scores, places: Longs
) -> None:
    """Enter one cell's rows among the best of each query that asks. A tie keeps the earlier.

    Memory is slow, so a row is read once for all its queries, and the next are fetched meanwhile.
    Four rows by two queries fill the registers; at the end of either, the last is repeated and its
    results are ignored.
    """
    end, last = len(rows) - 1, scores.shape[1] - 1
    for first in range(0, len(rows), 4):
        four = (first, min(first + 1, end), min(first + 2, end), min(first + 3, end))
        place, left = first_place + first, len(rows) - first
        for turn in range(0, len(asking), 2):
            one, other = asking[turn], asking[min(turn + 1, len(asking) - 1)]
            dots = _dots(rows, four, queries, (one, other), first + 4 + turn % 8)
            if max(dots[:4]) > scores[one, last]:
                _enter(dots[:4], place, left, scores[one], places[one])
            if max(dots[4:]) > scores[other, last] and other != one:
                _enter(dots[4:], place, left, scores[other], places[other])


@njit(cache=True, nogil=True)
def _enter(dots: tuple[int, ...], place: int, left: int, scores: Scores, places: Longs) -> None:
    for at in range(min(left, len(dots))):
        rank, score = len(scores) - 1, dots[at]
        if score > scores[rank]:
            while rank and score > scores[rank - 1]:
                scores[rank], places[rank] = scores[rank - 1], places[rank - 1]
                rank -= 1
            scores[rank], places[rank] = score, place + at


def _typed_dots(context: Any, rows: Any, four: Any, queries: Any, two: Any, ahead: Any) -> Any:
    """The eight dot products, query by query. It prefetches row `ahead` and the next, if any.

    From a plain loop LLVM makes code a third as fast, so this spells out the vectors. It is IR for
    any processor: on x86, the sum of neighbouring products becomes one `pmaddwd`.
    """
    if rows.layout != "C" or queries.layout != "C":
        return None
    return types.UniTuple(types.int32, 8)(rows, four, queries, two, ahead), _emit_dots


def _emit_dots(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    word, address = ir.IntType(32), ir.IntType(8).as_pointer()
    narrow, wide = ir.VectorType(ir.IntType(16), _LANES), ir.VectorType(word, _LANES)
    rows, queries = (
        context.make_array(signature.args[at])(context, builder, given[at]) for at in (0, 2)
    )
    four, two = (cgutils.unpack_tuple(builder, given[at]) for at in (1, 3))
    width = builder.extract_value(rows.shape, 1)
    prefetch = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(ir.VoidType(), [address, *[word] * 3]), "llvm.prefetch.p0"
    )
    to_read_soon = [word(0), word(3), word(1)]

    def pointer(array: Any, row: Any, column: Any, kind: Any) -> Any:
        offset = builder.add(builder.mul(row, width), column)
        return builder.bitcast(builder.gep(array.data, [offset]), kind)

    def load(array: Any, row: Any, column: Any) -> Any:
        start = pointer(array, row, column, narrow.as_pointer())
        return builder.sext(builder.load(start, align=2, typ=narrow), wide)

    def pair_sums(left: Any, right: Any) -> Any:
        """Of the first sixteen lanes of the two, end to end."""
        masks = (ir.VectorType(word, 8)(list(range(odd, _LANES, 2))) for odd in (0, 1))
        return builder.add(*(builder.shuffle_vector(left, right, mask) for mask in masks))

    totals = [cgutils.alloca_once_value(builder, ir.VectorType(word, 8)(None)) for _ in range(8)]
    with cgutils.for_range_slice(builder, width.type(0), width, width.type(_LANES)) as (column, _):
        ahead = pointer(rows, given[4], builder.add(column, column), address)
        builder.call(prefetch, [ahead, *to_read_soon])
        pairs = itertools.product(
            [load(queries, query, column) for query in two],
            [load(rows, row, column) for row in four],
        )
        for pair, total in zip(pairs, totals, strict=True):
            products = builder.mul(*pair)
            builder.store(builder.add(builder.load(total), pair_sums(products, products)), total)
    sums = [builder.load(total) for total in totals]
    while len(sums) > 1:
        sums = list(map(pair_sums, sums[::2], sums[1::2]))
    dots = [builder.extract_element(sums[0], word(lane)) for lane in range(8)]
    return context.make_tuple(builder, signature.return_type, dots)


_dots: Any = intrinsic(_typed_dots)
