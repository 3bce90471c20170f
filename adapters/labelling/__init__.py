"""Which images are worth a label, which labels look wrong, and what a holdout proves."""
