"""PLID, which `method.py` puts together from the other modules."""
