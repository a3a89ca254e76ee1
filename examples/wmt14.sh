#!/usr/bin/env bash
# The distillation recipe at the papers' size for WMT14 English-German: Transformer base, with
# 65,536 tokens an update however many GPUs there are.
# Not run at full scale: the tests run it for a few updates on a toy corpus.
#
#   examples/wmt14.sh CORPUS WORK
#
# CORPUS holds raw {train,valid,test}.{en,de}.
set -euo pipefail
gpus=$(python -c 'import torch; print(min(8, max(1, torch.cuda.device_count())))')
: "${BPE_MERGES:=32000}" "${TEACHER_UPDATES:=100000}" "${UPDATES:=300000}"
: "${TRAINING:=--max-tokens 8192 --update-freq $((8 / gpus)) --lr 0.0005 \
  --lr-scheduler inverse_sqrt --warmup-updates 10000 --weight-decay 0.01}"
export BPE_MERGES TEACHER_UPDATES UPDATES TRAINING SIZE=base TOKENIZER=moses
export STUDENT_FLAGS="--teacher-init encoder" LEVENSHTEIN_FLAGS="--dropout 0.3"
export FERTILITY_FLAGS=" " FERTILITY_DECODING=" "
exec "$(dirname "$0")/distill.sh" "${1:?usage: $0 CORPUS WORK}" "${2:?usage: $0 CORPUS WORK}" en de
