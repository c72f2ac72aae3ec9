"""Which levels each row has: the matrix D of indicators, which is never formed."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np
from scipy import sparse

from basisfit.io.rows import EVERY_ROW, Rows, Source
from basisfit.model.effects import EffectTerms
from basisfit.numerics import Array
from basisfit.numerics.threads import in_order, spans
from basisfit.solve.effects.rows import compiles

_SPAN_ROWS = 1 << 16
_LANES = 8


class BatchIncidence(NamedTuple):
    """The usable rows of one batch."""

    slots: Array  # (factors, rows)
    weights: Array | None


def _indicators(slots: Array, size: int) -> sparse.csr_array:
    starts = np.arange(0, slots.size + 1, len(slots))
    return sparse.csr_array((np.ones(slots.size), slots.T.ravel(), starts), (slots.shape[1], size))


class Incidence:
    """Rows of several batches wait in a temporary file, which `stack` closes."""

    def __init__(self, source: Source, terms: EffectTerms, stack: ExitStack) -> None:
        self.terms = terms
        self.spans = terms.spans
        self.size = sum(terms.sizes)
        self.counts = np.zeros(self.size, np.int64)
        self.weights = np.zeros(self.size)
        self.compiled = False
        self._file: IO[bytes] | None = None
        self._middles: list[int] = []  # Of each part: no level of the first factor spans it.
        self._last: BatchIncidence | None = None
        for rows in source.batches():
            if self._last is not None:
                self._file = self._file or stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                np.save(self._file, self._last.slots)
                np.save(self._file, () if self._last.weights is None else self._last.weights)
            self._last = self._counted(rows)
            self.compiled = self.compiled or compiles(rows)

    def _counted(self, rows: Rows) -> BatchIncidence:
        assert rows.slots is not None
        slots = rows.slots
        weights = rows.unchecked(EVERY_ROW)[2]
        if not isinstance(kept := rows.kept(), slice):
            slots = slots.compress(kept, axis=1)
            weights = None if weights is None else weights[kept]
        middle = 0
        if compiles(rows) and len(slots) > 1:
            from basisfit.numerics import compiled, level_kernels

            slots, moved, middle = level_kernels.in_buckets(
                slots, compiled.vector(weights), self.size
            )
            weights = None if weights is None else moved
        self._middles.append(middle)
        for own in slots:
            counts = np.bincount(own, minlength=self.size)
            self.counts += counts
            self.weights += counts if weights is None else np.bincount(own, weights, self.size)
        return BatchIncidence(slots, weights)

    def __iter__(self) -> Iterator[BatchIncidence]:
        if self._file is not None:
            self._file.seek(0)
            for _ in self._middles[1:]:
                slots = np.load(self._file)
                weights = np.load(self._file)
                yield BatchIncidence(slots, weights if len(weights) else None)
        assert self._last is not None
        yield self._last

    def zeros(self, columns: int) -> Array:
        """A matrix with a row for each slot and at least so many columns, as `cross` takes it."""
        if not self.compiled:
            return np.zeros((self.size, columns))
        from basisfit.numerics.compiled import aligned_zeros

        return aligned_zeros(self.size, -(-columns // _LANES) * _LANES)

    def cross(self, sources: slice, targets: slice, values: Array, sums: Array) -> None:
        """sums += D[targets]' W D[sources] values. The targets are the first factor, or the rest."""
        for (slots, weights), middle in zip(self, self._middles, strict=True):
            if self.compiled:
                self._in_halves(
                    BatchIncidence(slots, weights), middle, (sources, targets), values, sums
                )
                continue
            for span in spans(slots.shape[1], max(_SPAN_ROWS, self.size)):
                rows = _indicators(slots[sources, span], self.size) @ values
                if weights is not None:
                    rows *= weights[span, None]
                sums += _indicators(slots[targets, span], self.size).T @ rows

    def _in_halves(
        self,
        part: BatchIncidence,
        middle: int,
        roles: tuple[slice, slice],
        values: Array,
        sums: Array,
    ) -> None:
        """A thread for each. They share the later factors' levels, so the second sums those apart."""
        from basisfit.numerics import compiled, level_kernels

        later = slice(self.spans[0].stop, None)
        to_first = roles[1].stop == 1
        apart = sums if to_first else self.zeros(sums.shape[1])
        weights = compiled.vector(part.weights)

        def work(task: tuple[slice, Array]) -> None:
            rows, totals = task
            sources, targets = (tuple(part.slots[role, rows]) for role in roles)
            level_kernels.cross(sources, targets, weights[rows], values, totals)

        list(in_order(work, [(slice(middle), sums), (slice(middle, None), apart)]))
        if not to_first:
            sums[later] += apart[later]

    @cached_property
    def pairs(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Of D'WD: the first factor against the others, and those against themselves."""
        first = self.spans[0].stop
        rest = self.size - first
        total = sparse.csr_array((self.size, rest))
        for slots, weights in self:
            values = np.ones(slots.shape[1]) if weights is None else weights
            for later in range(1, len(slots)):
                for earlier in slots[:later]:
                    total += sparse.csr_array(
                        (values, (earlier, slots[later] - first)), total.shape
                    )
        among = total[first:]
        return total[:first], (among + among.T + sparse.diags_array(self.weights[first:])).tocsr()
