"""What the sweeps' tests run. Workers import it."""

import os
import time
from pathlib import Path

import numpy as np

from wattpace.errors import InputError


def draw(seed, data, log=None):
    if log:
        with Path(log).open("a") as file:
            file.write(f"{seed}\n")
    return {"seed": seed, "values": np.random.default_rng(seed).choice(data, 3)}


def hang_once(seed, data, marker):
    """The first worker to get seed 3 links the marker to its process id, and waits to be killed."""
    if seed == 3 and not Path(marker).is_symlink():
        Path(marker).symlink_to(str(os.getpid()))
        time.sleep(600)
    return draw(seed, data)


def refuse(value):
    raise InputError(f"value is {value}")
