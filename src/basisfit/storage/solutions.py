"""A fit's solution and its selection as JSON, and back."""

from basisfit.io.rows import Labels
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.solve.choice.selection import Selection, Trials
from basisfit.solve.covariance import CovarianceFactor, NullSpacePrior
from basisfit.solve.penalised.row_space import RowSpace, WideCovariance
from basisfit.solve.solution import Constraints, Penalty, Sandwich, Solution, Sparsity, Undetermined
from basisfit.storage import parts
from basisfit.storage.document import Json, optional, packed, texts, unpacked
from basisfit.summary.summary import Summary

_PLAIN = (
    "working",
    "coef",
    "rss",
    "rank",
    "dof",
    "penalty",
    "log_evidence",
    "known_variance",
    "precisions",
    "means",
)


def _each(record: Penalty | Undetermined | None) -> Json:
    return record and {name: packed(value) for name, value in record._asdict().items()}


def _sandwich_json(sandwich: Sandwich) -> Json:
    name, dof, mask, posterior = sandwich
    return [name, packed(dof), packed(mask), *([_covariance_json(posterior)] if posterior else [])]


def _sandwich_from(item: Json, width: int, count: int) -> Sandwich:
    name, dof, mask, *rest = item
    posterior = _covariance_from(rest[0], width, count) if rest else None
    return Sandwich(str(name), int(dof), mask and unpacked(mask, (width,), dtype=bool), posterior)


def _covariances_json(solution: Solution) -> Json:
    working = solution.covariance
    user = solution.coef_covariance
    if not (isinstance(working, WideCovariance) and isinstance(user, WideCovariance)):
        return {
            "spread": _covariance_json(working),
            "coef_spread": _covariance_json(user, working.root),
        }
    top, rows, mixing, singular = working.space
    free = len(top)
    return {
        "row_space": {
            "top": packed(top),
            "rows": packed(rows, solution.summary.reduced.factor[free:, free:]),
            "mixing": packed(mixing),
            "singular": packed(singular),
            "gains": packed(working.gains),
            "prior_gains": packed(working.prior_gains),
            "working": packed(working.directions),
            "coef": packed(user.directions),
        }
    }


def _covariances_from(item: Json, summary: Summary) -> list[CovarianceFactor]:
    width = summary.design.model.width
    count = len(summary.offset)
    if (dual := item.get("row_space")) is None:
        working = _covariance_from(item["spread"], width, count)
        return [working, _covariance_from(item["coef_spread"], width, count, working.root)]
    top = unpacked(dual["top"], (0, None), (1, None), side=width)
    free, size = top.shape
    like = summary.reduced.factor[free:, free:]
    rank = len(like)
    rows = unpacked(dual["rows"], (rank, size - free), like=like)
    space = RowSpace(
        top, rows, unpacked(dual["mixing"], (rank, rank)), unpacked(dual["singular"], (rank,))
    )
    gains = unpacked(dual["gains"], (free + rank, 1), (free + rank, count))
    prior_gains = unpacked(dual["prior_gains"], (gains.shape[1],))
    both = (unpacked(dual[name], (width, size)) for name in ("working", "coef"))
    return [WideCovariance(space, directions, gains, prior_gains) for directions in both]


def _covariance_json(covariance: CovarianceFactor, like: Array | None = None) -> Json:
    return {
        "root": packed(covariance.root, like),
        "gains": packed(covariance.gains),
        "unseen": covariance.null_space
        and dict(zip(("prior", "seen", "gains"), map(packed, covariance.null_space), strict=True)),
    }


def _constraints_json(held: Constraints) -> Json:
    fields = held._asdict().items()
    return {name: value if isinstance(value, tuple) else packed(value) for name, value in fields}


def _constraints_from(item: Json, summary: Summary) -> Constraints:
    model = summary.design.model
    count = len(summary.offset)
    point_texts = texts(item["point_texts"])
    if len(item["binding"]) != count:
        raise ValueError("its parts disagree")
    return Constraints(
        extent=unpacked(item["extent"], (2, len(model.inputs))),
        points=unpacked(item["points"], (len(point_texts), len(model.inputs))),
        heights=unpacked(item["heights"], (len(point_texts),)),
        point_texts=point_texts,
        bounds=unpacked(item["bounds"], (2, model.width)),
        pull=unpacked(item["pull"], (model.width, count)),
        reach=unpacked(item["reach"], (count,)),
        binding=tuple(map(texts, item["binding"])),
    )


def solution_json(solution: Solution) -> Json:
    return {name: packed(getattr(solution, name)) for name in _PLAIN} | {
        **_covariances_json(solution),
        "undetermined": _each(solution.undetermined),
        "covariance": solution.sandwich and _sandwich_json(solution.sandwich),
        "penalties": list(map(_each, solution.penalties)),
        "sparsity": solution.sparsity,
        "constraints": solution.constraints and _constraints_json(solution.constraints),
    }


def _covariance_from(
    item: Json, width: int, count: int, like: Array | None = None
) -> CovarianceFactor:
    root = unpacked(item["root"], (width, None), like=like, side=width * count)
    gains = optional(item["gains"], (root.shape[1], 1), (root.shape[1], count))
    if not (null_space := item["unseen"]):
        return CovarianceFactor(root, gains)
    prior = unpacked(null_space["prior"], (width, None))
    projected = unpacked(null_space["seen"], (root.shape[1], prior.shape[1]))
    return CovarianceFactor(
        root,
        gains,
        NullSpacePrior(prior, projected, unpacked(null_space["gains"], (gains.shape[1],))),
    )


def solution_from(item: Json, summary: Summary) -> Solution:
    width = summary.design.model.width
    count = len(summary.offset)
    undetermined = None
    if (gaps := item["undetermined"]) is not None:
        mask = unpacked(gaps["coefficients"], (width,), dtype=bool)
        undetermined = Undetermined(mask, unpacked(gaps["probes"], (width, None)))
    penalties = tuple(
        Penalty(
            optional(each["measure"], (None, width)),
            int(each["free"]),
            unpacked(each["strengths"], (1,), (count,)),
        )
        for each in item["penalties"]
    )
    lasso = item.get("sparsity")
    smooths = [(None,), (None, count)] if summary.design.model.smooths else []
    covariance, coef_covariance = _covariances_from(item, summary)
    return Solution(
        summary,
        unpacked(item["working"], (width, count)),
        covariance,
        unpacked(item["coef"], (width, count)),
        coef_covariance,
        unpacked(item["rss"], (count,)),
        int(item["rank"]),
        unpacked(item["dof"], (), (count,)),
        unpacked(item["penalty"], (), (count,), *smooths),
        undetermined,
        optional(item["log_evidence"], (count,)),
        optional(item["known_variance"], (count,)),
        penalties,
        optional(item["precisions"], (2, count)),
        item["covariance"] and _sandwich_from(item["covariance"], width, count),
        optional(item["means"], (sum(summary.design.model.piece_widths),)),
        sparsity=Sparsity(float(lasso[0]), bool(lasso[1])) if lasso else None,
        constraints=item.get("constraints") and _constraints_from(item["constraints"], summary),
    )


def selection_json(selection: Selection | None) -> Json:
    if selection is None:
        return None
    trials = [
        {name: v if name == "parameter" else packed(v) for name, v in t._asdict().items()}
        for t in selection.trials
    ]
    return {
        "criterion": selection.criterion,
        "trials": trials,
        "widening": packed(selection.widening),
        "remarks": list(selection.remarks),
    }


def selection_from(item: Json, count: int, single_target: bool) -> Selection | None:
    if item is None:
        return None
    trials = []
    for each in item["trials"]:
        values = unpacked(
            each["values"], (None,), dtype=float if each["parameter"].startswith("penalty") else int
        )
        shape = len(values), count
        scores = unpacked(each["scores"], shape)
        training = unpacked(each["training_rms"], shape)
        held_out = optional(each["held_out_rms"], shape)
        chosen = unpacked(each["chosen"], shape, dtype=bool)
        trials.append(Trials(str(each["parameter"]), values, scores, training, held_out, chosen))
    return Selection(
        criterion=str(item["criterion"]),
        trials=tuple(trials),
        single_target=single_target,
        widening=unpacked(item["widening"], (), (count,)),
        remarks=tuple(map(str, item["remarks"])),
    )


def solved_json(solution: Solution) -> Json:
    return {
        "model": parts.model_json(solution.model),
        "summary": parts.summary_json(solution.summary),
        "solution": solution_json(solution),
    }


def solved_from(item: Json, model: Model, labels: Labels) -> Solution:
    return solution_from(item["solution"], parts.summary_from(item["summary"], model, labels))
