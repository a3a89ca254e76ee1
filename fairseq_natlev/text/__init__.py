"""Reading text, and cutting it into tokens and back. Needs neither torch nor fairseq."""
