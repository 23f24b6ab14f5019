"""Models of a matrix whose rows and columns both have features or identities."""
