"""Print the seconds that `AutoClassifier` takes on each pickled job, in any release.

The arguments are the name of a clock in `time`, and a file of ``(X, Y, graph)`` triples.
"""

import pickle
import sys
import time
from pathlib import Path

import mtgraph as mt


def seconds(clock, X, Y, graph):
    """The best of up to three fits in two seconds, as `harness.timed` takes it."""
    times = []
    while len(times) < 3 and sum(times) < 2:
        start = clock()
        mt.AutoClassifier(graph).fit(X, Y)
        times.append(clock() - start)
    return min(times)


if __name__ == "__main__":
    mt.AutoClassifier(effort=0.1).fit(*mt.datasets.election_survey())  # compiles the kernels
    for job in pickle.loads(Path(sys.argv[2]).read_bytes()):
        print(seconds(getattr(time, sys.argv[1]), *job))
