"""Tables that describe objects, their contacts, or a whole sample."""
