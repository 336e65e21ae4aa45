"""Events staged on disk, and shuffled batches for training."""
