"""`fairseq-train` for one worker, which then says what it holds."""

import hashlib
import json
from typing import Any

from fairseq.trainer import Trainer
from fairseq_cli.train import cli_main

from fairseq_natlev.edits.oracle import cuda_fault

MARK = "this worker: "


def main() -> None:
    trainers = []
    begin_epoch = Trainer.begin_epoch

    def remember(trainer: Any, epoch: int) -> None:
        trainers.append(trainer)
        begin_epoch(trainer, epoch)

    Trainer.begin_epoch = remember
    cli_main()
    model = trainers[0].get_model()
    digest = hashlib.sha256()
    for weight in model.parameters():
        digest.update(weight.float().numpy(force=True).tobytes())
    was_asked = cuda_fault.cache_info().currsize > 0
    has_kernel = was_asked and cuda_fault(model.device) is None
    print(MARK + json.dumps({"weights": digest.hexdigest(), "cuda_oracle": has_kernel}))


if __name__ == "__main__":
    main()
