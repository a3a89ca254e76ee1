"""Reading text and turning it into subwords and back. Needs neither torch nor fairseq."""
