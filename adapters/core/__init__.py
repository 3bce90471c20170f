"""A classifier and its learning, with no store and no queue around them."""
