"""The clipshift service: API, worker and what lies between them."""
