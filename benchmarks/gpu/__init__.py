"""All that should be run on a GPU, with no downloads: python -m benchmarks.gpu, or make gpu."""
