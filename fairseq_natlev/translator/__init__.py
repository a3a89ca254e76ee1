"""The plain translator: sentences, drafts and terms in; text, scores and links out."""
