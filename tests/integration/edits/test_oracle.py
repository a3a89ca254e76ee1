from support.oracle import assert_minimal, assert_rebuilds


def test_real_post_edits(real_data):
    ids = {}
    drafts, edits = (
        [
            [ids.setdefault(word, len(ids) + 4) for word in line.split()]
            for line in (real_data / "mlqe-pe" / f"train.{side}").read_text("utf-8").split("\n")
        ]
        for side in ("mt", "pe")
    )
    pairs = list(zip(drafts, edits, strict=True))
    assert_minimal(pairs)
    assert_rebuilds(pairs)
