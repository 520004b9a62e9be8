"""`tiletune.load` and `tiletune.train`, which work in the caller's own process."""
