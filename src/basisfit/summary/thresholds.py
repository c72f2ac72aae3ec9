"""The limits that choose a reducer, and that decide whether its result is accepted.

The inflation of a factor is 1 / (least singular value) once its columns have length 1. Cross
products lose its square in accuracy. Cancellation is a sum of squares over the rss left from it.
An entry is one number of the matrix of working columns and targets.
"""

from basisfit.io.rows import Rows
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.model.sparse import dense_width, entries_per_row

LEAST_BASIS_ENTRIES = 20

# One block
BLOCK_ENTRIES = 700_000  # About a millisecond's work, which threads do not shorten.
BLOCK_ROWS_PER_COLUMN = 3  # So few rows take little more memory than their factor.
CHOLESKY_FROM_WORK = 200_000  # Multiplications. Below this, Householder QR is as quick.
CORRECT_FROM_ROWS = 200  # Shorter sums gather too little rounding to need a correction.
CORRECT_BELOW_INFLATION = 1e3  # Above this, a correction adds more error than it removes.

# The pilot sample
PILOT_ONE_IN = 64  # So that it costs little beside the pass.
PILOT_MOST_ROWS = 4096
PILOT_SPARE_ROWS = 64  # Beyond two for each column, which keeps its factor near that of all rows.
PILOT_AMPLE_ROWS_PER_COLUMN = 4  # With fewer, even orthogonal columns seem to need preconditioning,
PILOT_AMPLE_ONE_IN = 16  # which triples the pass. So this many are taken, up to this share.
PILOT_LEAST_DOF = 8  # With fewer, it says too little of the residuals.
OUTLIER_RMS = 8  # A Newton product is about 1 at most on the rows that placed its nodes.
OUTLIER_INFLATION = 1e3  # Below this, rows far from the nodes have done no harm.

# Cells
# On fewer rows, the sparse pass is done before the cells are set up.
CELL_ROWS_PER_SQUARED_WIDTH = 20
CELL_PASSES = 3  # The first, one with finer cells, and one with a better pilot fit.
CELL_REFINEMENT = 4  # Divides the error of a series of degree 7 by 65,000.
CELL_ROUNDINGS = 40  # How far a column's series may be from the column.
CELL_TOLERANCE = 1e-13  # The relative error that the moments may add to the cross products.
CELL_CANCELLATION = 300  # Lower than for cross products, as moments round more.
CELL_WILD_PILOT = 10  # In target lengths. A pilot fit this large in a cell had no rows there.

# Sparse. Preconditioning would fill in the zeros, so a second pass restores the digits instead.
SPARSE_FROM_WIDTH = 40  # Narrower models are quicker in dense tiles.
SPARSE_COLUMNS_PER_ENTRY = 5  # Skipping zeros must outweigh the loss of vector arithmetic.
SPARSE_INFLATION = 3000.0  # The factor, which no second pass mends, keeps about nine digits.
SPARSE_LOOSE_CURVE_WIDTH = 128  # A narrower curve in one input is soon done in a more exact way.
SPARSE_ONE_PASS_ERROR = 1e-12  # Of the coefficients. Above this, the second pass is made.
SPARSE_ONE_PASS_SMOOTH_ERROR = 1e-11  # A smooth's penalty damps the directions that err most.

# Sparse inputs and columns
SPARSE_MATRIX_FROM_WORK = 16_000_000  # Fewer multiplications do not repay SciPy's sparse matrices.
SPARSE_PRODUCT_COST = 60  # A product of two sparse entries takes as long as this many in BLAS.
SPARSE_INPUTS_INFLATION = 150.0  # The factor, which penalties rely on, keeps over eleven digits.

# Preconditioned Cholesky QR
CHOLESKY_PASSES = 3  # Each gains about eight digits of conditioning, so more cannot help.
CHOLESKY_INFLATION = 40.0  # Keeps about 13 digits.
CHOLESKY_CANCELLATION = 3000.0  # Keeps about 12 digits of the rss.
PRECONDITION_FROM_INFLATION = 25.0  # Of the pilot factor, with a margin for sampling error.
PILOT_FIT_MOST_TARGETS = 15  # For more, subtracting the fit costs as much as the products,
PILOT_FIT_CANCELLATION = 1000  # so it is done only where the rss would cancel by this much.
WILD_PILOT_SQUARES = 1e20  # Residual over target squares. The targets are then lost in rounding.

# Groups
GROUP_ENTRY_COST = 12  # NumPy sorts the rows and factors each group, where a kernel only adds.
GROUP_INFLATION = 1e4  # Above this, a group is summarised again with its own nodes.
GROUP_ROUNDINGS = 2e4  # The most by which a group's cross products may be expected to err.
GROUP_CANCELLED = 1e10  # Total over residual squares. Past it, that error shows in the residuals.

# Windows
WINDOW_INFLATION = 2e3  # Above this, powers and products are taken again about nodes nearer by.
WINDOW_OVER_CORE = 4  # Or above this many times the inflation of the rows that placed the nodes,
WINDOW_UNDER_RAW = 1e4  # if the raw columns have this many times more. QR is lucky on outliers.
WINDOW_FLAT_INFLATION = 1e11  # No nodes help straight terms, but from here the rank is in doubt.
WINDOW_RANK_INFLATION = 1e6  # Of the independent columns, where others depend on them.
WINDOW_OFF_CENTRE = 300.0  # In standard deviations. Only a row of little weight can be so far out.
WINDOW_EDGE_ROWS = 2048  # Rotated in one after another, so that their rounding adds up.
WINDOW_EDGE_ENTRIES = 1 << 18  # Of the factors that are kept for one edge.
WINDOW_FLOOR = 1e-145  # The least pivot. Its square does not underflow,
WINDOW_FAINT = 1e-130  # and it is lost in the rounding of any pivot above this.
WINDOW_MOST_SIZE = 200  # Columns and targets. Each window costs the cube of this.

# Compiled kernels
COMPILE_FROM_ENTRIES = 700_000  # Below this, NumPy is done in about a millisecond.
COMPILE_FROM_FILE_ENTRIES = 30_000_000  # A smaller file is read in less than Numba's start-up.
COMPILE_SPARE_ROWS = 64  # Beyond two for each column. Kernels gain nothing on squarer matrices.
COMPILE_MOST_TARGETS = 16  # Kernels take targets one by one, and BLAS all at once.
TILE_MOST_WIDTH = 2048  # BLAS is faster beyond this,
TILE_MOST_MIXED_WIDTH = 192  # or this where each tile is multiplied by a matrix,
TILE_MOST_WIDTH_WITHOUT_AVX512 = 32  # or this with narrower registers.


def entries_of_work(model: Model) -> int:
    """For each row. A few functions of a basis take as long to evaluate as a good many."""
    return max(model.width, LEAST_BASIS_ENTRIES) if model.features else model.width


def worth_compiling(rows: Rows, width: int, cost: int = 1) -> bool:
    """Every compiled pass asks this first. The answer never depends on whether Numba is loaded.

    `cost` is how many times as long as in a plain fit NumPy would take over an entry.
    """
    return repays_compiling(cost * rows.count, rows.file_rows and cost * rows.file_rows, width)


def repays_compiling(count: int, file_rows: int | None, width: int) -> bool:
    if count * width < COMPILE_FROM_ENTRIES or count < 2 * width + COMPILE_SPARE_ROWS:
        return False
    if file_rows is not None and file_rows * width < COMPILE_FROM_FILE_ENTRIES:
        return False
    from numba import config

    return not config.DISABLE_JIT


def suits_tiles(design: Design, rows: Rows, targets: int, *, mixed: bool) -> bool:
    width = design.model.layout.total_width
    if targets > COMPILE_MOST_TARGETS or not worth_compiling(rows, width):
        return False
    from basisfit.numerics.simd import HAS_WIDE_REGISTERS

    if not HAS_WIDE_REGISTERS:
        return width <= TILE_MOST_WIDTH_WITHOUT_AVX512
    return width <= (TILE_MOST_MIXED_WIDTH if mixed else TILE_MOST_WIDTH)


def one_pass_error(model: Model) -> float:
    return SPARSE_ONE_PASS_SMOOTH_ERROR if model.smooths else SPARSE_ONE_PASS_ERROR


def suits_sparse(model: Model) -> bool:
    if not model.layout.fixed or model.width <= SPARSE_FROM_WIDTH:
        return False
    return SPARSE_COLUMNS_PER_ENTRY * entries_per_row(model) < model.width


def suits_sparse_matrix(model: Model, count: int) -> bool:
    """Whether products of the working columns are quicker as SciPy's sparse matrix than by BLAS."""
    width = model.width
    if count * width**2 <= SPARSE_MATRIX_FROM_WORK:
        return False
    if count < width + PILOT_LEAST_DOF or not suits_sparse(model):
        return False
    entries = entries_per_row(model) + dense_width(model)
    return SPARSE_PRODUCT_COST * entries**2 < width**2
