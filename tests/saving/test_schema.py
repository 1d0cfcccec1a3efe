"""The schema and the code agree, so that a new field cannot be left out of a saved file."""

import dataclasses

import msgspec
import pytest

import truetalent as tt
from truetalent.results.base import Result
from truetalent.saving import schema
from truetalent.saving.converters import CLASSES, class_of, saved_fields, to_saved

CACHES = {"_index", "_problem", "_solution"}  # the only fields that a loaded result may do without


@pytest.mark.parametrize("struct", CLASSES, ids=lambda struct: struct.__name__)
def test_a_struct_has_every_field_of_its_class_and_no_default(struct):
    cls = class_of(struct)
    assert set(struct.__struct_fields__) == set(saved_fields(cls))
    assert set(getattr(cls, "__dataclass_fields__", ())) - set(saved_fields(cls)) <= CACHES
    assert all(field.required for field in msgspec.structs.fields(struct))
    assert struct.__struct_config__.forbid_unknown_fields


def test_every_result_has_a_kind():
    def leaves(cls):
        return {leaf for child in cls.__subclasses__() for leaf in leaves(child)} or {cls}

    for name in tt.__all__:
        getattr(tt, name)
    saved = {class_of(struct) for struct in schema.KINDS.values()}
    assert leaves(Result) | {class_of(schema.KINDS["regression"])} == saved  # which a league table extends


def test_a_class_outside_the_schema_is_refused():
    with pytest.raises(TypeError, match="no saved form"):
        to_saved(dataclasses.make_dataclass("New", ["field"])(1))
