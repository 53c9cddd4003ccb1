"""Choosing training data: embedders, their cache, and the strategies."""
