"""State that belongs to the caller's process, and that we hand back as we found it."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

#: Held while a model runs. Hooks, modes, random generators and precision flags are shared by all threads.
LOCK = threading.RLock()


@contextmanager
def kept_rng(device: torch.device | None = None) -> Iterator[None]:
    """Restore the global generators of torch, NumPy and Python afterwards."""
    with LOCK, torch.random.fork_rng([device] if device and device.type == "cuda" else [], device_type="cuda"):
        numpy_state, python_state = np.random.get_state(), random.getstate()
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators that a user's code may draw from. `torch.manual_seed` would reseed every GPU."""
    with kept_rng(device):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index or 0].manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        yield
