"""A fit's record as a file, and back. `docs/saving.md` describes the format.

A file is a zip of one JSON document and its arrays. To save one more field, add a line to `schema`.

archive      the zip: writing it atomically, and reporting damage
document     which sections the document has, and how they make up a record
formulas     the section that holds the design, with its terms, factors and expressions
schema       the table of saved fields
fields       how a line of that table is written, checked and read
codec        single values as JSON: arrays, floats, penalties, families and labels
migrations   what an older file needs beyond the table's defaults
sandbox      what the formula of an untrusted file may do
"""

from penrrr.storage.archive import read, write

__all__ = ["read", "write"]
