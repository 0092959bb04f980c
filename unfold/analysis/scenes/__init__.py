"""The physical models that `fit_scene` fits."""
