"""What translators bring and need kept: protected spans, glossaries and memories."""
