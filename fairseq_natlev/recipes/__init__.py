"""`natlev run`: typed settings, stages that are keyed by them, and the report."""
