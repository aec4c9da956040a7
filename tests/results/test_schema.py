"""The table of saved fields is complete, and one line in it is all that a new field needs."""

import dataclasses
import json
import typing
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import penrrr
from penrrr import storage
from penrrr.core.estimate import Estimate
from penrrr.core.families import Likelihood
from penrrr.record import FitRecord
from penrrr.storage import codec, schema
from penrrr.storage.fields import Field, Floats, SavedClass

HERE = Path(__file__).parent
SAVED_CLASSES = [each for each in vars(schema).values() if isinstance(each, SavedClass)]


def attributes_of(cls):
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(getattr(cls, "_fields", ()))


@pytest.mark.parametrize("saved", SAVED_CLASSES, ids=lambda saved: saved.owner.__name__)
def test_every_attribute_is_saved_or_declared_not_to_be(saved):
    in_table = [field.attribute_name for field in saved.fields]
    declared = [*in_table, *saved.assembled, *saved.not_saved]
    assert sorted(declared) == sorted(attributes_of(saved.owner))


def test_every_class_within_a_record_has_a_table():
    def classes_in(annotation):
        for argument in typing.get_args(annotation):
            yield from classes_in(argument)
        if isinstance(annotation, type) and attributes_of(annotation):
            yield annotation

    tables = {saved.owner: saved for saved in SAVED_CLASSES}
    # The codec saves every parameter of a penalty or a family, and a likelihood is its families.
    assert attributes_of(Likelihood) == ["families"]
    without_table = (Likelihood, codec.Penalty, codec.Family)
    assert FitRecord in tables
    for owner, saved in tables.items():
        annotations = typing.get_type_hints(owner)
        for name in set(attributes_of(owner)) - set(saved.not_saved):
            for cls in classes_in(annotations[name]):
                assert cls in tables or issubclass(cls, without_table), (owner, name)


@dataclass(frozen=True)
class LongerEstimate(Estimate):
    skewness: np.ndarray | None = None


@pytest.fixture
def add_field(monkeypatch):
    def add(field):
        fields = [*schema.ESTIMATE.fields, field]
        longer = replace(schema.ESTIMATE, owner=LongerEstimate, fields=fields)
        monkeypatch.setattr(schema, "ESTIMATE", longer)

    return add


@pytest.fixture
def older_file(df, tmp_path):
    penrrr.fit("Y1 + Y2 ~ X1 + X2", df, rank=1, penalty=None).save(tmp_path / "older")
    return tmp_path / "older"


def read(path):
    return storage.read(path, {}, trusted=False)


def test_a_new_field_is_one_line(older_file, add_field, tmp_path):
    add_field(Field("skew", Floats("q"), attribute="skewness", nullable=True, default=None))

    for path in older_file, HERE / "version1.penrrr", HERE / "version2" / "default.penrrr":
        assert read(path).fit.skewness is None

    def write(skewness):
        record = read(older_file)
        outcome = replace(record.outcome, fit=replace(record.fit, skewness=skewness))
        storage.write(tmp_path / "newer", replace(record, outcome=outcome))
        return tmp_path / "newer"

    newer_file = write(np.array([0.5, -1.0]))
    with zipfile.ZipFile(newer_file) as archive:
        assert json.loads(archive.read("model.json"))["fit"]["skew"]["shape"] == [2]
    assert_array_equal(read(newer_file).fit.skewness, [0.5, -1.0])

    for wrong in np.zeros(3), np.zeros(2, bool), "text":
        with pytest.raises(penrrr.InputError, match=r"damaged.*fit\.skew has the wrong shape"):
            read(write(wrong))


def test_only_files_older_than_a_field_may_lack_it(older_file, add_field):
    add_field(Field("skewness", Floats("q"), since=schema.VERSION, default=np.zeros(2)))
    assert_array_equal(read(HERE / "version1.penrrr").fit.skewness, [0, 0])
    with pytest.raises(penrrr.InputError, match=r"damaged.*'skewness'"):
        read(older_file)
