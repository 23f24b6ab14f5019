"""Learn graphs over the targets, and test their dependence given x."""
