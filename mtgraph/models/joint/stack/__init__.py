"""The parts of `AutoClassifier`.

Members (`kernel`, `forest`, `linear`) score each label and each listed label set, and report how
they score the rows of a `task` that they were not fitted on. Those held-out scores teach three
small models in turn: `calibration` makes them one logit a label, `chains` adds the dependence
between labels, and `ranker` shares the mass between the chains and the listed sets.
"""
