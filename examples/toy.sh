#!/usr/bin/env bash
# `make demo`: the distillation recipe on a toy corpus, made from a small grammar.
#
#   examples/toy.sh WORK
set -euo pipefail
WORK=${1:?usage: $0 WORK}

[[ -d $WORK/corpus ]] || natlev toy --destdir "$WORK/corpus"

: "${TEACHER_UPDATES:=400}" "${UPDATES:=400}" "${FINETUNE_UPDATES:=20}"
export TEACHER_UPDATES UPDATES FINETUNE_UPDATES SIZE=tiny BPE_MERGES=300 AVERAGE=1
export PENALTIES=0 FIRST_LENGTH_SCALES=1 KEEP_BIASES=0 NPD_SAMPLES=10
export SHAPE="--encoder-embed-dim 64 --encoder-ffn-embed-dim 128 --encoder-layers 2 \
  --decoder-embed-dim 64 --decoder-ffn-embed-dim 128 --decoder-layers 2 --dropout 0"
export TRAINING="--max-tokens 600 --lr 0.005 --lr-scheduler inverse_sqrt --warmup-updates 60"
"$(dirname "$0")/distill.sh" "$WORK/corpus" "$WORK" en de

for model in levenshtein fertility; do
  printf '\nThe %s model, step by step:\n\n' "$model"
  head -n 3 "$WORK/corpus/test.en" | natlev translate "$WORK/models/$model" --trace 2>&1 >/dev/null
done
echo
echo "This corpus is a toy: its scores show that the parts work, not how well they translate."
