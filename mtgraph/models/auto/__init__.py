"""The parts of `AutoClassifier`, which is a stacked generalisation (Wolpert 1992).

Members (in `kernel`, `trees`, `perceptron`, `words` and `members`, as `plan` chooses) score each
label and each listed label set. They also score the validation rows of a `task` out of fold. Three
small models are fitted in turn to those held-out scores, and `combined` joins them:

1. `calibration` makes them one logit for each label, and `refinement` corrects the commonest.
2. `dependence` makes the logits a distribution over all outcomes.
3. `ranker` shares the mass between that distribution and the listed sets.

Last, one of the `rivals`, which are whole parametric models, may take a share of the result.
"""
