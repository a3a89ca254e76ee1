"""The ids that every fairseq dictionary gives its control symbols."""

BOS, PAD, EOS, UNK = range(4)
CONTROL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
# Output layers have rows from this id on, so they cannot write <s>, <pad> or </s>.
FIRST_WORD = UNK
# A pass with spare slots writes this for nothing, and so cannot write <unk>.
BLANK = UNK
# In a draft from a memory, this stands before and after each stretch that was changed.
CHANGE_MARK = BOS
# With uniform copy, class c means a target that is c - LENGTH_OFFSET tokens longer than its source.
LENGTH_OFFSET = 128
# A token's copies are told apart up to this many.
COPY_RANKS = 8

# A token's word boundaries, as flags.
JOINS_LEFT = 1  # it can go on with a word
JOINS_RIGHT = 2  # a word can go on after it
ATTACHES = 4  # no space comes before it, whatever does
DIGIT = 8  # one digit of a number, so a repeat of it is no mistake


def in_one_word(left: int, right: int) -> bool:
    """Whether two neighbours with these flags are parts of one word."""
    return bool(left & JOINS_RIGHT and right & JOINS_LEFT)
