"""The table of penalties, and their plain-data form in saved fits and Keras configs."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from penreg import checks
from penreg.penalties.base import Penalty
from penreg.penalties.heaviside import Heaviside
from penreg.penalties.piecewise import MCP, SCAD, ElasticNet, Lasso, Ridge

PENALTIES: dict[str, type[Penalty]] = {
    "lasso": Lasso,
    "ridge": Ridge,
    "elastic_net": ElasticNet,
    "mcp": MCP,
    "scad": SCAD,
    "heaviside": Heaviside,
}


def checked_penalty(penalty: Any) -> Penalty:
    if not isinstance(penalty, Penalty):
        raise TypeError(f"penalty must be an object such as penreg.penalties.MCP(r=3); got {penalty!r}.")
    return penalty


def penalty_to_record(penalty: Penalty) -> dict[str, Any]:
    for name, kind in PENALTIES.items():
        if type(penalty) is kind:
            return {"name": name, **asdict(penalty)}
    raise TypeError(f"{type(penalty).__name__} is not one of penreg's penalties, so it cannot be saved.")


def penalty_from_record(record: dict[str, Any]) -> Penalty:
    settings = dict(record)
    return PENALTIES[checks.choice("The penalty's name", settings.pop("name"), PENALTIES)](**settings)
