"""Classifiers with their preprocessing and feature taps, and the VAE."""
