"""Linear and rank filters, Hessians, non-local means and radial profiles."""
