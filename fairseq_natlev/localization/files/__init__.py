"""Translators' files: spreadsheets, TMX, TBX, PO, MO and XLIFF."""
