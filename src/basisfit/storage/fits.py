"""All of a fitted model but its reader as JSON, and back."""

from basisfit.inference.fitted import FittedModel
from basisfit.io.reader import Reader
from basisfit.solve.noise import Noise
from basisfit.storage import parts, solutions
from basisfit.storage.document import Json
from basisfit.storage.effects import check_effects
from basisfit.storage.noise import noise_from, noise_json


def fit_json(fitted: FittedModel) -> Json:
    fitted = fitted.without_rows()
    return solutions.solved_json(fitted.solution) | {
        "selection": solutions.selection_json(fitted.selection),
        "noise": noise_json(fitted.noise),
        "effects": noise_json(fitted.solution.effects),
    }


def fit_from(item: Json, reader: Reader) -> FittedModel:
    solution = solutions.solved_from(item, parts.model_from(item["model"]), reader.labels)
    solution.effects = noise_from(item.get("effects"))
    check_effects(solution, getattr(reader, "effects", None))
    selection = solutions.selection_from(item["selection"], len(solution.rss), reader.single_target)
    noise = noise_from(item["noise"])
    if not isinstance(noise, Noise):
        raise ValueError("its noise is not described")
    return FittedModel(solution, reader, selection, noise)
