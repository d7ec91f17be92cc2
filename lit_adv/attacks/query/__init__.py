"""Attacks that only ask the model for its scores or its answer."""
