"""What the reducers share: the rows, the model, and a pilot sample that prepares a fast pass."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from basisfit.io.rows import Block, Rows, Tally, spread_out
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.numerics.linalg import inverse_norm, nonzero, norms
from basisfit.numerics.statistics import extent_of
from basisfit.summary import thresholds
from basisfit.summary.block import reduce_block, target_offset
from basisfit.summary.preconditioner import Preconditioner, Products
from basisfit.summary.products import cross_products
from basisfit.summary.summary import Reduced, Summary, sample_size
from basisfit.summary.survey import block_extremes


@dataclass
class Pilot:
    """A sample of the rows, and the working columns and offset placed on it."""

    rows: Rows
    design: Design
    offset: Array
    plot_sample: Block
    extent: Array | None  # Of all the rows, where a curved term needs it.

    @cached_property
    def reduced(self) -> Reduced:
        """The pilot factor. A pass that fails its check leaves its own, better one here."""
        plain = Preconditioner()
        products, _ = cross_products(self.rows, self.design, self.offset, plain)
        attempt = plain.reduce(products)
        if attempt is not None and attempt.factor_holds:
            return attempt.reduced
        return reduce_block(self.rows.clean(), self.design, self.offset)


class Job:
    """One batch of rows to summarise. `size` counts the working columns and the targets."""

    def __init__(self, rows: Rows, model: Model) -> None:
        self.rows = rows
        self.model = model
        self.targets = len(rows.labels.targets)
        self.size = model.width + self.targets
        self.products: tuple[Products, Tally] | None = None  # Left by a pass that handed over.

    def may_compile(self, most_targets: int = 0) -> bool:
        few_targets = self.targets <= max(most_targets, thresholds.COMPILE_MOST_TARGETS)
        entries = thresholds.entries_of_work(self.model)
        return few_targets and thresholds.worth_compiling(self.rows, entries)

    @cached_property
    def pilot(self) -> Pilot | None:
        """None where too few of the sampled rows are usable, or once they have proved misleading."""
        rows = self.rows
        model = self.model
        for_plots = sample_size(model, self.targets)
        wanted = min(rows.count // thresholds.PILOT_ONE_IN, thresholds.PILOT_MOST_ROWS)
        ample = thresholds.PILOT_AMPLE_ROWS_PER_COLUMN * model.width
        wanted = max(wanted, min(ample, rows.count // thresholds.PILOT_AMPLE_ONE_IN))
        wanted = max(wanted, 2 * model.width + thresholds.PILOT_SPARE_ROWS)
        sample = rows.clean(spread_out(rows.count, max(wanted, for_plots)))
        if len(sample.x) < model.width + thresholds.PILOT_LEAST_DOF:
            return None
        block = sample.take(spread_out(len(sample.x), wanted))
        points = block.x
        weights = block.weights
        if model.curved_inputs and model.layout.curved:  # Nodes must reach the ends of the range.
            extremes = block_extremes(rows)
            points = np.vstack([points, extremes])
            if weights is not None:
                weights = np.append(weights, np.full(len(extremes), weights.mean()))
        return Pilot(
            rows=Rows.of(block, rows.labels, rows.file_rows),
            design=Design.placed_on(model, points, weights),
            offset=target_offset(block, model),
            plot_sample=sample.take(spread_out(len(sample.x), for_plots)),
            extent=extent_of(block_extremes(rows)) if model.curved_inputs else None,
        )

    def accept(self, reduced: Reduced, tally: Tally) -> Summary | None:
        """The summary from a pass in the pilot's working columns, unless those suit the rows ill."""
        pilot = self.pilot
        assert pilot is not None
        if _missed_outliers(self.model, reduced.factor, tally):
            self.pilot = None
            return None
        return Summary(pilot.design, reduced, pilot.offset, tally, pilot.plot_sample, pilot.extent)


def _missed_outliers(model: Model, factor: Array, tally: Tally) -> bool:
    """Whether rows far from every node dominate the higher powers, and make them near parallel."""
    layout = model.layout
    if not layout.curved:
        return False
    bounded = {layout.constant}  # Products of curved variables alone, which are scaled to about 1.
    for _, step in layout.curved_steps:
        if step.parent in bounded:
            bounded.add(step.column)
    powers = [column for column in bounded if column < layout.width]
    if not (norms(factor[:, powers], 0) > thresholds.OUTLIER_RMS * np.sqrt(tally.weight)).any():
        return False
    return inverse_norm(factor / nonzero(norms(factor, 0))) > thresholds.OUTLIER_INFLATION
