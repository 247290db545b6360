"""Recipes: reading and checking them, building their steps, and planning and running them."""
