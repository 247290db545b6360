"""Proves a card, and keeps the ledger of what has run on one: `python -m gpu_check --help`."""
