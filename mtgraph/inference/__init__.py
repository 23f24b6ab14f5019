"""Inference on discrete graphical models: arrays in, arrays out."""

from mtgraph.inference.choice import engine_for
from mtgraph.inference.engine import Beliefs, Engine
from mtgraph.inference.graph import FactorGraph

__all__ = ["Beliefs", "Engine", "FactorGraph", "engine_for"]
