"""Manifests of what `cup-unfold fetch` downloads, installed as `unfold.datasets`."""
