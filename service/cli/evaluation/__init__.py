"""What `clipshift eval` runs."""
