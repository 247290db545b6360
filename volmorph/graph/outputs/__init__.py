"""A job's outputs: what each is, which passes write it, and when it is published."""
