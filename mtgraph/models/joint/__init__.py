"""Models of the joint distribution of the targets."""
