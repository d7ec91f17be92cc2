"""Attacks that try to break the surrogate itself."""
