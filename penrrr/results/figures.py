"""The plots of `Results`."""


class Figures:
    """The plotting methods of `Results`."""
