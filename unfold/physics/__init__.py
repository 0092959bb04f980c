"""The camera: mask, sweep, sensor and noise."""
