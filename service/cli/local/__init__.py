"""The worker's engine with no server around it, on images from disk."""
