"""Preconditioned Cholesky QR: the speed of cross products with the accuracy of QR.

The pilot factor of a sample is the preconditioner, as in randomised Cholesky QR (Fan, Guo and Lin,
2021). If the pass fails its check, its own factor preconditions the next, as in shifted
CholeskyQR3 (Fukaya, Kannan, Nakatsukasa, Yamamoto and Yanagisawa, 2020).
"""

from basisfit.summary import thresholds
from basisfit.summary.job import Job
from basisfit.summary.preconditioner import Preconditioner
from basisfit.summary.products import cross_products
from basisfit.summary.summary import Summary


def applies(job: Job) -> bool:
    return job.pilot is not None


def run(job: Job) -> Summary | None:
    pilot = job.pilot
    assert pilot is not None
    for _ in range(thresholds.CHOLESKY_PASSES):
        preconditioner = Preconditioner.from_pilot(pilot.reduced)
        target_squares = pilot.reduced.target_squares()
        products, tally = cross_products(job.rows, pilot.design, pilot.offset, preconditioner)
        attempt = preconditioner.reduce(products)
        if attempt is None:
            break
        if attempt.factor_holds and attempt.rss_holds:
            return job.accept(attempt.reduced, tally)
        # A pilot fit that is huge on rows outside the sample rounds their targets away when it is
        # subtracted. The fit found from such residuals is noise, so the next pass subtracts none.
        swamped = products.squares > thresholds.WILD_PILOT_SQUARES * target_squares
        pilot.reduced = attempt.reduced
        pilot.reduced.targets[:, swamped] = 0.0
    return None
