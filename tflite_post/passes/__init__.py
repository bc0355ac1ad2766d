"""The steps between reading a model and writing it."""
