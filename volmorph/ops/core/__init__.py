"""What all operators share: their declaration, their arguments, and the choice of how to run."""
