"""Imports history from files. Start at `files.py`; Hermes's plugin uses the readers too."""
