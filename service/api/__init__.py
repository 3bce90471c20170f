"""The HTTP side: routes, access, limits and image decoding. It imports no torch."""
