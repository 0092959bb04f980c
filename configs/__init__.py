"""The shipped configs, installed as `unfold.configs`."""
