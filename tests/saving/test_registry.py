"""Which classes a file may name."""

from dataclasses import dataclass

import pytest
from sklearn.base import BaseEstimator

import mtgraph as mt
from mtgraph.saving import register, registry
from tests.saving.cases import LABELS, TABLE


@pytest.fixture(autouse=True)
def _empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_CLASSES", {})
    monkeypatch.setattr(registry, "_NAMES", {})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mtg"


def define_loss():
    @dataclass(frozen=True)
    class FBeta(mt.losses.FBeta):  # the name of one of mtgraph's, on purpose
        note: str = ""

    return FBeta


def test_a_registered_loss_loads_without_trust(path):
    loss = register(define_loss())(3, "mine")
    mt.save(model := mt.ClassifierChain(alpha=1, loss=loss).fit(TABLE, LABELS), path)
    assert mt.load(path).loss == loss
    assert mt.load(path).predict(TABLE).equals(model.predict(TABLE))


def test_a_registered_model_keeps_its_fitted_attributes(path):
    @register
    class Counter(BaseEstimator):
        def __init__(self, step=1):
            self.step = step

        def fit(self, X):
            self.total_ = self.step * len(X)
            return self

    mt.save(Counter(2).fit("abc"), path)
    assert vars(mt.load(path)) == {"step": 2, "total_": 6}


def test_a_file_holds_the_registered_name(path, monkeypatch):
    mt.save(mt.ClassifierChain(loss=register(define_loss(), "lab.Loss")()), path)
    monkeypatch.setattr(registry, "_CLASSES", {})
    with pytest.raises(ValueError, match=r"'lab\.Loss', which is not registered"):
        mt.load(path)

    @dataclass
    class Renamed:
        beta: float
        note: str

    register(Renamed, "lab.Loss")
    assert mt.load(path).loss == Renamed(1.0, "")


def test_a_class_may_be_defined_again(path):
    first, second = register(define_loss()), register(define_loss())
    mt.save(mt.ClassifierChain(loss=first()), path)
    assert type(mt.load(path).loss) is second


@pytest.mark.parametrize(
    ("cls", "name", "message"),
    [
        (dict, None, "Only a dataclass"),
        (mt.losses.FBeta(), None, "Only a dataclass"),
        (define_loss(), "FBeta", "without a dot"),
        (mt.losses.FBeta, "custom.FBeta", "already the name"),
    ],
    ids=["plain class", "instance", "bare name", "taken name"],
)
def test_what_cannot_be_registered(cls, name, message):
    register(define_loss())
    with pytest.raises(ValueError, match=message):
        register(cls, name)


@pytest.mark.parametrize("name", ["Path", "os.system", "BaseEstimator", "read", "DyadicKFold"])
def test_no_other_class_can_be_named(name):
    with pytest.raises(ValueError, match=r"does not have|not registered"):
        registry.find_class(name)


def test_an_unregistered_class_of_ours_is_refused_by_name(path):
    with pytest.raises(ValueError, match=r"model\.loss is a Scorer"):
        mt.save(mt.ClassifierChain(loss=mt.losses.scorer("f1")), path)
