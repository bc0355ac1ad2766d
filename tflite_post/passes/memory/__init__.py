"""The RAM that a model needs on a microcontroller, and ways to need less."""
