"""Numerical routines that know nothing of the camera: solvers, filters, sampling and kernel workarounds."""
