"""From files of raw text to tags with the command's defaults or AutoClassifier, and serving."""

import contextlib
import io
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

import mtgraph as mt
from mtgraph.cli import main

from . import data
from .harness import Figure, speedup, timed

AUTO = "--model", "auto", "--training-rows"


def figures():
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.mtg")
        yield from emotions(model, "goemotions", most_seconds=30, least_f1=0.57)
        yield from serving(mt.load(model))
        yield from customs(model, "customs")
        job = "goemotions, AutoClassifier"
        yield from emotions(model, job, *AUTO, most_seconds=120, least_f1=0.575)
        yield from customs(model, "customs, AutoClassifier", *AUTO)


def command(*arguments):
    """What the command writes."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as output,
        contextlib.redirect_stderr(io.StringIO()) as notes,
    ):
        if main(list(map(str, arguments))):
            raise RuntimeError(notes.getvalue())
    return io.StringIO(output.getvalue())


def files(name):
    return (data.path(f"text/{name}_{part}.csv") for part in ("train", "test"))


def emotions(model, job, *options, most_seconds, least_f1):
    train, test = files("goemotions")
    seconds, _ = timed(lambda: command("fit", train, "--targets", "tags", "-o", model, *options), 1)
    yield Figure(f"{job}: read, fit and save", seconds, "s", at_most=most_seconds)
    scores = pd.read_csv(command("evaluate", model, test, "--loss", "f1"), index_col=0)["value"]
    yield Figure(f"{job}: micro F1", scores["f1_micro"], at_least=least_f1)
    yield Figure(f"{job}: macro F1", scores["f1_macro"], at_least=0.49)


def serving(model):
    """The peer is fitted on few rows, which only makes its vocabulary smaller."""
    rows = pd.read_csv(list(files("goemotions"))[1])
    requests = rows[["text"]].to_dict("records")
    peer = make_pipeline(
        TfidfVectorizer(ngram_range=(1, 2), min_df=2), OneVsRestClassifier(LogisticRegression())
    ).fit(rows["text"], rows["tags"].str.get_dummies())

    def each(job):
        return timed(lambda: [job(request) for request in requests[:200]])[0] / 200

    ours, theirs = each(model.predict_proba), each(lambda row: peer.predict_proba([row["text"]]))
    yield speedup("goemotions: one row's probabilities, from a dict", ours, "scikit-learn", theirs)
    seconds = each(lambda row: model.predict_distribution(row).top_labels(3))
    yield Figure("goemotions: one row's top three, from a dict", seconds * 1e3, "ms")
    seconds = timed(lambda: model.predict_proba(requests))[0] / len(requests)
    yield Figure("goemotions: a row's probabilities, in a batch", seconds * 1e6, "µs")


def customs(model, job, *options):
    train, test = files("customs")
    seconds, _ = timed(lambda: command("fit", train, "--targets", "path", "-o", model, *options), 1)
    yield Figure(f"{job}: read, fit and save", seconds, "s", at_most=120)
    truth = pd.read_csv(test)["path"]
    marginals = pd.read_csv(command("predict", model, test, "--marginals"))
    leaves = marginals[pd.read_csv(train)["path"].unique()].idxmax(axis=1)
    yield Figure(f"{job}: accuracy of the likeliest leaf", (leaves == truth).mean(), at_least=0.81)
    paths = pd.read_csv(command("predict", model, test, "--loss", "subset", "--tags"))["path"]
    yield Figure(f"{job}: accuracy of the mode, which may stop early", (paths == truth).mean())
