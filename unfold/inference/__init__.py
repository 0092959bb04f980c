"""From a shot to a video."""
