"""Stages: the v-step of the ADMM iteration."""
