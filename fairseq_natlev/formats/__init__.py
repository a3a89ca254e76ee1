"""What we keep on disk: data folders, exported models and their formats. Needs no torch."""
