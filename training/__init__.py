"""Simulated streams, and the command that trains and cross-validates `auto`'s weights."""
