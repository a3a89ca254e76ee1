"""The ids that every fairseq dictionary gives its control symbols."""

BOS, PAD, EOS, UNK = range(4)
CONTROL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
# Output layers have rows from this id on, so they cannot write <s>, <pad> or </s>.
FIRST_WORD = UNK
# A subword that ends with this is glued to the next one.
CONTINUATION = "@@"
