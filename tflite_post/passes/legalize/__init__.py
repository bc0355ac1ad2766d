"""Replaces the ops that a target does not support."""
