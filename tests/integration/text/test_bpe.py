from support.bpe import both  # noqa: F401

from fairseq_natlev.text.bpe import Segmenter, read_merges


def test_the_back_ends_agree_on_real_text(both, real_data):
    merges = read_merges(real_data / "stock/codes")
    assert merges == read_merges(real_data / "stock/codes.subword-nmt")
    vocabulary = sorted(set((real_data / "mlqe-pe/dev.pe").read_text("utf-8").split()))
    fast, plain = (Segmenter(merges, name).split for name in ("fastBPE", "subword-nmt"))
    assert list(map(fast, vocabulary)) == list(map(plain, vocabulary))
