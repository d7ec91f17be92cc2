"""Attacks in a VAE's latent space."""
