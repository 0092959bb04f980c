"""Initializers: the video from which a solver starts."""
