"""Batches of P(Y | x): the query contract, and one file a kind."""
