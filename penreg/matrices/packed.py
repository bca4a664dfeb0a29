"""Genotypes at two bits a call, read where they lie.

A variant is a run of bytes, each with the calls of four people, the first in its lowest bits.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from penreg import parallel
from penreg.compiled import kernel
from penreg.matrices import Dense, in_lanes
from penreg.matrices.rounded import Limits, Rounded, once, read_only

STEPS = 63  # for each allele in a rounded column, so that a missing call's mean is off by at most 1/126
FEW_VECTORS = 4  # up to which a pass for each is quicker than one over tiles for them all


def count_codes(packed: np.ndarray, variants: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """How often each code occurs, as (sets, variants, 4). `chosen` marks each set's places."""
    n_bytes, counts = packed.shape[1], np.empty((len(chosen), len(variants), 4), np.int32)
    masks = np.zeros((len(chosen), -(-n_bytes // 8) * 8), np.uint8)
    masks[:, :n_bytes] = chosen.reshape(len(chosen), n_bytes, 4) @ np.array([1, 4, 16, 64], np.uint8)

    def fill(share: slice) -> None:
        for some in parallel.spans(share.stop, max((1 << 20) // n_bytes, 1), share.start):
            parallel.checkpoint()
            words = np.zeros((some.stop - some.start, masks.shape[1]), np.uint8)
            words[:, :n_bytes] = packed[variants[some]]
            own = np.empty((len(chosen), len(words), 4), np.int32)
            _count(words.view(np.uint64), masks.view(np.uint64), own)
            counts[:, some] = own

    parallel.run(fill, parallel.shares(len(variants), len(variants) * masks.size))
    counts[:, :, 0] = chosen.sum(axis=1)[:, None] - counts[:, :, 1:].sum(axis=2)
    return counts


@dataclass(frozen=True)
class Packed(Dense):
    """`values` has the bytes of a variant in each row. Column j + 1 is `variants[j]`, coded by `doses[j]`."""

    variants: Any = None
    doses: Any = None  # for each column, the number that each of the four codes stands for

    @classmethod
    def of_calls(
        cls, packed: np.ndarray, rows: np.ndarray, variants: np.ndarray, doses: np.ndarray
    ) -> Packed:
        """`rows` are places in the file."""
        packed, variants, doses = (
            read_only(np.ascontiguousarray(each)) for each in (packed, variants, doses)
        )
        rounding = once(partial(_rounded, packed, variants, doses)) if len(variants) > 1000 else None
        return cls(packed, rows, rounding, variants, doses)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.variants) + 1

    @property
    def entries_copied(self) -> int:
        return 0

    def subset(self, rows: np.ndarray) -> Packed:
        return replace(self, rows=self.rows[rows])

    def fill(
        self, rows: Any, columns: np.ndarray, centre: np.ndarray, scale: np.ndarray, out: np.ndarray
    ) -> None:
        doses = np.where(columns[:, None] > 0, self.doses[columns - 1], 1.0)
        doses = (doses - centre[:, None]) * scale[:, None]
        _gather(self.values, self.variants[columns - 1], doses, self.rows[rows].astype(np.uint32), out)

    def column_sums(self, weights: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Where each row of `weights` has one value besides 0, the sums come from counts of the codes."""
        weights = self._by_place(np.atleast_2d(given := weights).T).T
        sizes = weights.max(axis=1, keepdims=True)
        if not ((weights == 0) | (weights == sizes)).all():
            return super().column_sums(given, centre)
        counts, doses = count_codes(self.values, self.variants, weights > 0), self.doses - centre[1:, None]
        sums = np.empty((2, len(weights), self.shape[1]))
        for own, power in zip(sums, (1, 2), strict=True):
            own[:, 0] = weights.sum(axis=1) * (1 - centre[0]) ** power
            own[:, 1:] = sizes * np.einsum("kjc,jc->kj", counts, doses**power)
        return sums.reshape(-1, self.shape[1])

    def cross(
        self,
        vectors: np.ndarray,
        centre: np.ndarray,
        scale: np.ndarray,
        remoteness: float,
        limits: Limits | None = None,
    ) -> np.ndarray:
        if limits and self.rounding:
            return super().cross(vectors, centre, scale, remoteness, limits)
        # The lanes that a solver does not use repeat one another, or are zero.
        firsts: dict[bytes, int] = {}
        copies = [firsts.setdefault(each.tobytes(), lane) for lane, each in enumerate(vectors.T)]
        lanes, n_bytes = [lane for lane in firsts.values() if vectors[:, lane].any()], self.values.shape[1]
        if len(lanes) > FEW_VECTORS:
            return super().cross(vectors, centre, scale, remoteness)
        spread_out = np.ascontiguousarray(self._by_place(vectors[:, lanes]).T)
        doses, result = (
            (self.doses - centre[1:, None]) * scale[1:, None],
            in_lanes(self.shape[1], vectors.shape[1]),
        )
        result[0] = vectors.sum(axis=0) * scale[0]

        def fill(share: slice) -> None:
            for some in parallel.spans(share.stop, 4096, share.start):
                parallel.checkpoint()
                out = np.empty((some.stop - some.start, len(lanes)))
                _cross(
                    self.values,
                    self.variants[some],
                    doses[some],
                    spread_out.reshape(len(lanes), n_bytes, 4),
                    out,
                )
                result[1:][some, lanes] = out

        parallel.run(fill, parallel.shares(len(doses), len(doses) * spread_out.size / 4))
        result[:] = result[:, copies]
        return result

    def _by_place(self, values: np.ndarray) -> np.ndarray:
        """From a row for each of these rows to one for each place in a variant's bytes."""
        spread_out = np.zeros((4 * self.values.shape[1], values.shape[1]))
        np.add.at(spread_out, self.rows, values)
        return spread_out


def _rounded(packed: np.ndarray, variants: np.ndarray, doses: np.ndarray) -> Rounded:
    """The integers are unpacked afresh for each product. They cover every place, used or not."""
    n_places, whole = 4 * packed.shape[1], np.rint(STEPS * doses).astype(np.int8)
    (counts,) = count_codes(packed, variants, np.ones((1, n_places), dtype=bool))
    mean = (counts * whole).sum(axis=1) / n_places
    norm, error = (
        np.sqrt((counts * each**2).sum(axis=1)) for each in (whole - mean[:, None], doses - whole / STEPS)
    )

    def integers(some: slice) -> np.ndarray:
        out = np.empty((len(whole[some]), 4, packed.shape[1]), np.int8)
        _unpack(packed, variants[some], whole[some], out)
        return out.reshape(len(out), -1)

    steps, order = np.full(len(doses), 1 / STEPS), np.arange(n_places).reshape(-1, 4).T.ravel()
    return Rounded(n_places, integers, np.zeros(len(doses)), steps, error, mean, norm, order)


@kernel
def _count(words: np.ndarray, masks: np.ndarray, out: np.ndarray) -> None:
    """Of the codes 1, 2 and 3. A mask has the lower bit of each chosen call."""
    pairs, fours, bytes_ = (
        np.uint64(0x3333333333333333),
        np.uint64(0x0F0F0F0F0F0F0F0F),
        np.uint64(0x0101010101010101),
    )
    one, two, four, top = np.uint64(1), np.uint64(2), np.uint64(4), np.uint64(56)
    for j in range(len(words)):
        for k in range(len(masks)):
            own, mask = words[j], masks[k]
            for code in range(1, 4):
                flip = np.uint64(0x5555555555555555) * np.uint64(3 - code)
                total = np.uint64(0)
                for i in range(len(own)):
                    same = own[i] ^ flip  # both bits are now set where the call has this code
                    bits = same & (same >> one) & mask[i]
                    bits = (bits + (bits >> two)) & pairs
                    total += (((bits + (bits >> four)) & fours) * bytes_) >> top
                out[k, j, code] = total


@kernel
def _unpack(packed: np.ndarray, variants: np.ndarray, whole: np.ndarray, out: np.ndarray) -> None:
    """The first call of every byte, then the second, and so on: in that order the loop is vectorized."""
    for j in range(len(variants)):
        calls, a, b, c, d = packed[variants[j]], whole[j, 0], whole[j, 1], whole[j, 2], whole[j, 3]
        for place in range(4):
            target, low, high = out[j, place], np.uint8(1 << 2 * place), np.uint8(2 << 2 * place)
            for i in range(len(calls)):
                even = np.uint8(calls[i] & low) == 0
                lower, upper = a if even else b, c if even else d
                target[i] = lower if np.uint8(calls[i] & high) == 0 else upper


@kernel
def _cross(
    packed: np.ndarray, variants: np.ndarray, doses: np.ndarray, vectors: np.ndarray, out: np.ndarray
) -> None:
    for j in range(len(variants)):
        calls, own = packed[variants[j]], doses[j]
        for k in range(len(vectors)):
            vector, first, second, third, fourth = vectors[k], 0.0, 0.0, 0.0, 0.0
            for i in range(len(calls)):
                byte = calls[i]
                first += own[byte & 3] * vector[i, 0]
                second += own[(byte >> 2) & 3] * vector[i, 1]
                third += own[(byte >> 4) & 3] * vector[i, 2]
                fourth += own[(byte >> 6) & 3] * vector[i, 3]
            out[j, k] = (first + second) + (third + fourth)


@kernel
def _gather(
    packed: np.ndarray, variants: np.ndarray, doses: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    """`out` is (panels, columns, rows of a panel)."""
    height = out.shape[2]
    for k in range(len(variants)):
        calls, own = packed[variants[k]], doses[k]
        for start in range(0, len(rows), height):
            target, some = out[start // height, k], rows[start : start + height]
            for i in range(len(some)):
                target[i] = own[(calls[np.uint64(some[i] >> 2)] >> 2 * (some[i] & 3)) & 3]
