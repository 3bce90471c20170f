"""The parts of PLID, which adapters/methods/plid.py puts together."""
