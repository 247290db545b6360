"""Files and locks, alike in a local folder and in an object store."""
