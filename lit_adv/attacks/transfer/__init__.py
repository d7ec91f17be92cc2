"""Attacks on pixels that are meant to carry over to other models."""
