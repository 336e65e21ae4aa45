"""Random numbers that belong to an event, whatever its batch mates."""

import numpy as np

from gammabridge.core.events import EventBatch

# Each event takes its own stretch of one long draw: fresh draws cost more than a training step.
POOL = 1 << 20


def mixed(keys: np.ndarray, rounds: int) -> np.ndarray:
    """uint64 keys, hashed so that neighbouring ones have unrelated high bits."""
    for _ in range(rounds):
        keys = (keys ^ keys >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return keys


def pool_starts(events: EventBatch, draw: int) -> np.ndarray:
    """Where each event's stretch begins. An event gets the same one for the same `draw`."""
    keys = events.obs_id.astype(np.uint64) * np.uint64(0xD6E8FEB86659FD93)
    keys += events.event_id.astype(np.uint64) + np.uint64(draw << 40)
    return (mixed(keys, 2) >> np.uint64(32)).astype(np.int64) % (POOL - events.camera.n_pixels)
