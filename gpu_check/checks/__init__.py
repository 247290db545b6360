"""The checks that need a card to themselves, or a size or a tool that the tests do without."""
