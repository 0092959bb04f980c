"""Checkpoints, published weights, and models by name."""
