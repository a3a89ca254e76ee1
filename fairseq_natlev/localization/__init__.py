"""One layer around the plain translator: protected spans, glossaries, memories and catalogues."""
