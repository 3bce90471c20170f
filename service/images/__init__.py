"""Bytes to pixels, for every way in."""
