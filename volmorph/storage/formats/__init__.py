"""A reader for each format, and a writer for those that volmorph writes."""
