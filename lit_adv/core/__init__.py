"""What every layer shares: errors, pixels, per-image maths, draws, settings and the batch."""
