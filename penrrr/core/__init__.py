"""The numerical core: arrays go in and frozen records come out."""
