"""The shipped weights and their cards, installed as `unfold.checkpoints`."""
