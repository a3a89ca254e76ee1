"""The fertility NAT's losses (Gu, Bradbury, Xiong, Li and Socher 2018, section 4)."""

from typing import Any

from fairseq.criterions import register_criterion
from torch import Tensor

from ..messages import NatlevError
from ..models.fertility import FertilityOutput
from ..modules.config import require_range
from ..modules.network import unpad
from .base import Log, NatlevCriterion
from .config import FertilityCriterionConfig, FinetuneCriterionConfig


@register_criterion("natlev_fertility", dataclass=FertilityCriterionConfig)
class FertilityCriterion(NatlevCriterion):
    kind = "fertility"
    heads = ("fertility", "token")
    counters = ("capped_fertilities",)

    def __init__(self, cfg: FertilityCriterionConfig, task: Any) -> None:
        super().__init__(cfg, task)
        model = task.model_in_training
        is_plain_ctc = model and model.info.uniform_copy and model.info.spare_slots
        if is_plain_ctc and cfg.fertility_weight != FertilityCriterionConfig.fertility_weight:
            raise NatlevError("--fertility-weight has no effect on CTC with --uniform-copy")

    def loss(self, output: FertilityOutput, log: Log) -> Tensor:
        """Equation 9: the fertility loss and the translation loss."""
        log["capped_fertilities"] = output.labels.capped
        fertility = self.head_loss("fertility", output.fertility, log)
        token = self.head_loss("token", output.token, log, self.cfg.label_smoothing)
        return self.cfg.fertility_weight * fertility + token


@register_criterion("natlev_fertility_finetune", dataclass=FinetuneCriterionConfig)
class FertilityFinetuneCriterion(FertilityCriterion):
    sentence_means = ("kd_loss", "bp_loss", "rl_loss", "sampled_reward", "baseline_reward")

    def __init__(self, cfg: FinetuneCriterionConfig, task: Any) -> None:
        super().__init__(cfg, task)
        require_range(cfg, 0, 1, "finetune_lambda")
        if task.teacher is None:
            raise NatlevError("--criterion natlev_fertility_finetune needs --teacher")

    def model_inputs(self, sample: dict[str, Any]) -> dict[str, Any]:
        sources = sample["net_input"]["src_tokens"]
        scored = self.task.teacher.to(sources.device).read(unpad(sources))
        return super().model_inputs(sample) | {"teacher": scored.word_log_probabilities}

    def loss(self, output: FertilityOutput, log: Log) -> Tensor:
        """Equation 11: REINFORCE for the fertilities, backpropagation, and equation 9."""
        cfg = self.cfg
        rewards = output.rewards
        assert rewards is not None
        advantage = rewards.sampled - rewards.expected
        if cfg.rl_subtract_batch_mean:
            advantage = advantage - advantage.mean()
        distillation = super().loss(output, log)
        backpropagated = -rewards.aligned.sum()
        reinforced = -(advantage * rewards.sample_log_probability).sum()
        terms = (distillation, backpropagated, reinforced, rewards.sampled, rewards.expected)
        log.update(zip(self.sentence_means, (term.detach().sum() for term in terms), strict=True))
        share = cfg.finetune_lambda
        rl_share = log["sample_size"] if cfg.rl_scale == "batch" else share
        loss: Tensor = rl_share * cfg.rl_weight * reinforced
        return loss + share * cfg.bp_weight * backpropagated + (1 - share) * distillation
