"""Iterative solvers that turn a shot into a video."""
