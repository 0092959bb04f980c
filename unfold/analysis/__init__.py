"""Measurements from a shot: maps and their errors, fits of physical models, figures, and the report."""
