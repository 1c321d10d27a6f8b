"""Reading and writing users' tables."""

from tfrec.files.reading import read_table

__all__ = ["read_table"]
