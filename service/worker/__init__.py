"""The process that owns the device: it answers, learns, and does every job that needs tensors."""
