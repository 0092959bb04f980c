"""Scenes, masks and shots, generated on the fly."""
