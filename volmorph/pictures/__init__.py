"""Pictures of volumes and tables. matplotlib is slow to import, so each function imports it."""
