"""Faster copies of a network, each checked against the original before it is used."""
