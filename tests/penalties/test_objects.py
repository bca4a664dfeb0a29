"""Penalties as values: immutable, comparable, storable, and checked when they are made."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

from penreg import penalties
from penreg.penalties import MCP, SCAD, ElasticNet, Heaviside
from tests.tables import PENALTIES

every_penalty = pytest.mark.parametrize("penalty", PENALTIES, ids=repr)


def test_the_table_covers_every_registered_penalty():
    assert {type(penalty) for penalty in PENALTIES} == set(penalties.PENALTIES.values())


@every_penalty
def test_is_immutable(penalty):
    for name in ["l1_ratio", "new_setting", *dataclasses.asdict(penalty)]:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(penalty, name, 0.5)


@every_penalty
def test_survives_pickling_after_use(penalty):
    before = penalty.prox(1.3, 0.7)
    restored = pickle.loads(pickle.dumps(penalty))
    assert restored == penalty
    assert hash(restored) == hash(penalty)
    assert restored.prox(1.3, 0.7) == before


@every_penalty
def test_survives_json(penalty):
    record = json.loads(json.dumps(penalties.penalty_to_record(penalty)))
    assert penalties.penalty_from_record(record) == penalty


def test_different_settings_are_unequal():
    assert len(set(PENALTIES)) == len(PENALTIES)


def test_settings_become_plain_python_values():
    assert repr(MCP(np.int64(2), np.float32(0.5))) == "MCP(r=2.0, l1_ratio=0.5)"
    assert Heaviside(two_sided=np.True_).two_sided is True


def test_only_known_penalties_are_stored_or_restored():
    class Custom(MCP):
        pass

    with pytest.raises(TypeError, match="Custom is not one of penreg's penalties"):
        penalties.penalty_to_record(Custom())
    with pytest.raises(ValueError, match="must be one of 'lasso'"):
        penalties.penalty_from_record({"name": "bridge"})


@pytest.mark.parametrize(
    ("kind", "settings", "error", "message"),
    [
        (MCP, {"r": 0}, ValueError, "r must be greater than 0"),
        (MCP, {"r": -1}, ValueError, "r must be greater than 0"),
        (MCP, {"r": np.inf}, ValueError, "r must be finite"),
        (MCP, {"r": "3"}, TypeError, "r must be a number"),
        (MCP, {"r": True}, TypeError, "r must be a number"),
        (MCP, {"l1_ratio": -0.1}, ValueError, "l1_ratio must be at least 0"),
        (SCAD, {"r": 2}, ValueError, "r must be greater than 2"),
        (SCAD, {"l1_ratio": np.nan}, ValueError, "l1_ratio must be finite"),
        (ElasticNet, {"l1_ratio": 1.1}, ValueError, "l1_ratio must be at most 1"),
        (Heaviside, {"delta": 0}, ValueError, "delta must be greater than 0"),
        (Heaviside, {"theta": np.nan}, ValueError, "theta must be finite"),
        (Heaviside, {"theta": 0, "two_sided": True}, ValueError, "theta must be greater than 0"),
        (Heaviside, {"two_sided": "False"}, TypeError, "two_sided must be True or False"),
    ],
)
def test_bad_setting_is_named(kind, settings, error, message):
    with pytest.raises(error, match=message):
        kind(**settings)


@every_penalty
@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf, [1.0, -1.0]])
def test_bad_strength_or_step_is_named(penalty, bad):
    for method in [penalty.value, penalty.derivative, penalty.prox]:
        with pytest.raises(ValueError, match="lambda_ must be finite and at least 0"):
            method(1.0, bad)
    with pytest.raises(ValueError, match="step must be finite and at least 0"):
        penalty.prox(1.0, 1.0, bad)
