import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fairseq_natlev.copies import copy_indices, least_sure_of_zero, uniform_copy_indices
from fairseq_natlev.criterions import FertilityFinetuneCriterion
from fairseq_natlev.criterions.config import FinetuneCriterionConfig
from fairseq_natlev.edits.randomness import SentenceRandom
from fairseq_natlev.models import FertilityModel
from fairseq_natlev.models.config import FertilityConfig
from fairseq_natlev.modules.config import SIZES
from fairseq_natlev.modules.network import Vocabularies

WORDS = 12
BIGRAMS = (
    torch.randn(WORDS, WORDS - 3, generator=torch.Generator().manual_seed(0)).mul(3).log_softmax(1)
)


def judge(rows, outputs):
    return BIGRAMS[[token for output in outputs for token in [2, *output[:-1]]]]


def make_model(**settings):
    torch.manual_seed(1)
    size = SIZES["tiny"] | {"encoder_layers": 1, "decoder_layers": 1, "dropout": 0.0}
    return FertilityModel(FertilityConfig(**size | settings), Vocabularies(WORDS, WORDS, True))


def random_for(count):
    return SentenceRandom.for_update(torch.arange(count), 1, 0)


def test_copies():
    assert copy_indices([2, 0, 1], 3, uniform=False) == [0, 0, 2]
    assert least_sure_of_zero(np.array([[3.0, 0], [1, 0], [2, 0]])) == 1
    assert uniform_copy_indices(3, 2) == [0, 2]
    assert uniform_copy_indices(2, 5) == [0, 0, 1, 1, 1]


def test_a_capped_fertility_keeps_label_and_input_in_step():
    batch = torch.tensor([[4, 5, 2]]), torch.tensor([[6, 7, 8, 9, 10, 2]])
    output = make_model(max_fertility=2)(*batch, random_for(1), [[4, 1]])
    assert output.fertility.labels.tolist() == [2, 1]
    assert (output.token.labels + 3).tolist() == [6, 7, 10]
    assert (len(output.token.logits), output.labels.capped) == (3, 1)


def test_glancing_reveals_its_share_of_the_errors_in_training_only():
    schedule = {"glancing_ratio": 0.5, "glancing_final_ratio": 0.25, "glancing_updates": 10}
    model = make_model(**schedule)
    batch = (torch.tensor([[4, 2]]), torch.tensor([[*[9] * 8, 2]]))

    def trained_tokens():
        return len(model(*batch, random_for(1), [[8]]).token.labels)

    assert (model.eval()(*batch, random_for(1), [[8]]).token.logits.argmax(1) != 9 - 3).all()
    assert trained_tokens() == 8
    model.train()
    assert trained_tokens() == 4
    model.set_num_updates(10)
    assert trained_tokens() == 6


def test_unseen_words_take_turns_in_the_softmax_and_weigh_as_much_as_in_the_whole():
    model = make_model(spare_slots=1.0, output_bias=True, train_on_seen_words=True)
    model.training_text = SimpleNamespace(seen_tokens=np.isin(np.arange(WORDS), [3, 6, 9]))
    batch = torch.tensor([[4, 5, 2]]), torch.tensor([[9, 6, 2]]), random_for(1), [[1, 1]]
    whole = model.eval()(*batch).token
    model.train()
    sums = []
    for update in range(8):
        model.set_num_updates(update)
        part = model(*batch).token
        assert part.logits.shape[1] <= 4
        assert (
            model.parts.placing.tokens_of(model, part.labels).tolist()
            == (whole.labels + 3).tolist()
        )
        sums.append(part.logits.exp().sum(1))
    assert torch.allclose(torch.stack(sums).mean(0), whole.logits.exp().sum(1), rtol=1e-4)


def reinforce_loss(output):
    task = SimpleNamespace(teacher=object(), model_in_training=None, target_dictionary=None)
    task.cfg = SimpleNamespace(preset=None)
    config = FinetuneCriterionConfig(finetune_lambda=1, rl_weight=1, bp_weight=0)
    return FertilityFinetuneCriterion(config, task).loss(output, {"sample_size": 1})


class ForcedPlan:
    """Uniform numbers that make the sampler draw a given plan."""

    def __init__(self, chances, plan):
        self.middles = (chances.cumsum(1) - chances / 2)[range(len(plan)), plan].detach()

    def uniform(self, purpose, width):
        return self.middles[None]


def test_reinforce_averages_to_the_exact_gradient():
    model = make_model(max_fertility=2)
    source = [4, 5, 6]
    encoded = model.encode([source])
    logits = model.plan_logits(encoded)
    chances = logits[0].softmax(1)
    weights = [model.plan_head.weight, model.encoder.layers[0].feed_forward.input.weight]

    expected_reward = 0
    estimates = []
    for plan in map(list, itertools.product(range(3), repeat=3)):
        chance = chances[range(3), plan].prod()
        with torch.no_grad():
            reward = model.mean_rewards(encoded, torch.tensor([plan]), logits, judge)[0]
        expected_reward += chance * reward
        batch = torch.tensor([[*source, 2]]), torch.tensor([[7, 2]])
        output = model(*batch, ForcedPlan(chances, plan), [[1, 0, 0]], judge)
        estimates.append(
            [chance.item() * g for g in torch.autograd.grad(reinforce_loss(output), weights)]
        )

    exact = torch.autograd.grad(-expected_reward, weights)
    for gradient, parts in zip(exact, zip(*estimates, strict=True), strict=True):
        assert gradient.abs().max() > 1e-3
        assert torch.allclose(sum(parts), gradient, atol=1e-5)


def test_padding_passes_no_reinforce_gradient():
    model = make_model(max_fertility=2)
    captured = []
    model.plan_head.register_forward_hook(lambda _, __, logits: captured.append(logits))
    sources = torch.tensor([[4, 5, 6, 7, 2], [1, 1, 8, 9, 2]])
    targets = torch.tensor([[7, 2], [8, 2]])
    output = model(sources, targets, random_for(2), [[1, 0, 0, 0], [0, 1]], judge)
    (gradient,) = torch.autograd.grad(reinforce_loss(output), captured)
    assert (gradient.abs().sum(2) > 0).tolist() == [[True] * 4, [True, True, False, False]]


def test_the_backpropagated_reward_is_the_papers_sum():
    output = make_model()(
        torch.tensor([[4, 5, 2]]), torch.tensor([[6, 7, 8, 2]]), random_for(1), [[2, 1]], judge
    )
    student = output.token.logits.softmax(1)
    before = [2, *(student.argmax(1) + 3).tolist()]
    expected = sum(student[t] @ BIGRAMS[before[t]] for t in range(3))
    assert output.rewards.aligned.item() == pytest.approx(expected.item(), abs=1e-5)
    assert output.rewards.aligned.requires_grad


@pytest.mark.parametrize("copies_states", [False, True])
def test_with_positions_alone_the_decoder_cannot_tell_which_tokens_were_copied(copies_states):
    def differs(**settings):
        model = make_model(copy_encoder_states=copies_states, **settings)
        encoded = model.encode([[4, 5]])
        return not torch.equal(*(model.pass_logits(encoded, [c]) for c in ([0, 0], [0, 1])))

    assert differs()
    assert not differs(positions_alone=True)
