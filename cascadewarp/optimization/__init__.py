"""Fitting one pair: similarity terms, regularizers, motion models, and the optimizer that takes them."""
