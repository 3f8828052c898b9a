"""Readers of the files that hold conversations. None writes to the journal."""
