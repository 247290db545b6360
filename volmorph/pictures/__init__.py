"""Pictures of volumes and histograms. matplotlib is slow to import, so each function imports it."""
