"""The operators, one file for each family. Each checks its arguments and describes itself as a `Stencil`."""
