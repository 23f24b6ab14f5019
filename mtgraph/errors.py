"""The errors and warnings that callers may want to catch by name."""


class IntractableError(ValueError):
    """An exact answer was demanded, and it would not fit in time or memory."""


class ApproximationWarning(UserWarning):
    """A query that is usually exact had to be estimated, or an estimate may be far off."""
