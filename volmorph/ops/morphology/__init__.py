"""Binary and grey morphology."""
