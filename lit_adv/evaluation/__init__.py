"""Scoring an attack on target models, and the run folder."""
