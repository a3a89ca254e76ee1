from fairseq.logging import metrics

from fairseq_natlev.criterions.fertility import FertilityFinetuneCriterion


def test_an_update_whose_term_is_zero_counts_in_its_mean():
    with metrics.aggregate(new_root=True) as meters:
        for rl_loss in (0.0, 4.0):
            FertilityFinetuneCriterion.reduce_metrics([{"nsentences": 1, "rl_loss": rl_loss}])
    assert meters["rl_loss"].avg == 2
    assert "encoder_error" not in meters
