"""Flower, built from its parts. Its own command would obey FLOWER_* and `flowerconfig.py`."""
