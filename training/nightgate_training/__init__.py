"""From a table to a published SavedModel."""
