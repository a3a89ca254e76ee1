"""`Translator`: all that lies between lines of text and a search. Needs no torch or fairseq."""
