"""Building environments and stepping many at once. Importing this registers the bundled tasks."""
