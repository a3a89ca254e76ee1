#!/usr/bin/env bash
# The distillation recipe at the size of Gu et al. (2018) for IWSLT16 English-German.
# Not run at full scale: the tests run it for a few updates on a toy corpus.
#
#   examples/iwslt.sh CORPUS WORK
#
# CORPUS holds raw {train,valid,test}.{en,de}. It trains on every GPU that it sees.
set -euo pipefail
: "${BPE_MERGES:=16000}" "${TEACHER_UPDATES:=60000}" "${UPDATES:=200000}"
: "${TRAINING:=--max-tokens 2048 --lr 0.0007 --lr-scheduler inverse_sqrt --warmup-updates 746}"
export BPE_MERGES TEACHER_UPDATES UPDATES TRAINING SIZE=iwslt TOKENIZER=moses
# The paper's model: only the encoder starts from the teacher, and nothing is added to it.
export STUDENT_FLAGS="--teacher-init encoder" FERTILITY_FLAGS=" " FERTILITY_DECODING=" "
exec "$(dirname "$0")/distill.sh" "${1:?usage: $0 CORPUS WORK}" "${2:?usage: $0 CORPUS WORK}" en de
