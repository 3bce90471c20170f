"""Learned prompts, and the loops that train them."""
