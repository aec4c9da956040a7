"""A fit's record as a file, and back. `docs/saving.md` describes the format."""

from penrrr.storage.archive import read, write

__all__ = ["read", "write"]
