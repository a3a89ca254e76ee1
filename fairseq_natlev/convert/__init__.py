"""Others' weights in our network: stock fairseq's, Marian's and T5's."""
