"""The content of each released format, brought to the next."""

from collections.abc import Callable
from typing import Any

Content = dict[str, Any]


_OLD_BASES: dict[str, Content] = {"Category": {"favours_first": True}, "Smooth": {"centred": False}}


def _with_old_bases(item: Any) -> Any:
    """Groups are solved again when they are loaded, so their bases must behave as they did."""
    if isinstance(item, list):
        return list(map(_with_old_bases, item))
    if not isinstance(item, dict):
        return item
    changed = {name: _with_old_bases(value) for name, value in item.items()}
    return changed | _OLD_BASES.get(str(item.get("kind")), {})


def _from_format_1(kind: str, content: Content) -> Content:
    """It knew only constant noise, exact levels and one kind of robust error for all coefficients."""
    content = dict(content) if kind == "accumulator" else _with_old_bases(content)
    if "formula" in (reader := content.get("reader", {})):
        added: Content = {"keys": [], "keep": [], "side": {}, "series": None}
        added["weighs_new_rows"] = False  # They took the mean weight, whatever the table held.
        matching = {"loose": False, "dropped": []}
        levels = {name: each | matching for name, each in reader["levels"].items()}
        content["reader"] = reader | added | {"levels": levels}
    if kind == "fit":
        content["noise"] = {"part": "Noise", "fields": {}}
        if selection := content["selection"]:
            content["selection"] = selection | {"widening": 1.0, "remarks": []}
        content["solution"] = content["solution"] | {"means": None}
        if sandwich := content["solution"]["covariance"]:
            content["solution"] = content["solution"] | {"covariance": [*sandwich, None]}
    if kind == "groups":
        content["fits"] = {}
        content["weights"] = None
    if kind == "accumulator":
        content["of_weights"] = None
    return content


MIGRATIONS: dict[int, Callable[[str, Content], Content]] = {1: _from_format_1}
