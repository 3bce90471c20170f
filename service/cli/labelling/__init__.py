"""What `clipshift classify` runs."""
