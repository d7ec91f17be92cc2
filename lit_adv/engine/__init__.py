"""The one optimisation loop and its parts, in plain torch."""
