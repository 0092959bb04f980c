"""Scores, tables and experiments."""
