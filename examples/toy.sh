#!/usr/bin/env bash
# `make demo`: `natlev run toy`, and then a few of its translations.
#
#   examples/toy.sh WORK
set -euo pipefail
WORK=${1:?usage: $0 WORK}
[[ -d $WORK/corpus ]] || natlev toy --destdir "$WORK/corpus"
unset SIZE BPE_MERGES AVERAGE PENALTIES FIRST_LENGTH_SCALES KEEP_BIASES NPD_SAMPLES SHAPE TRAINING
source "$(dirname "$0")/common.sh"
pass_student_variables
run toy "$WORK/corpus" "$WORK"

for model in levenshtein fertility; do
  printf '\nThe %s model, step by step:\n\n' "$model"
  head -n 3 "$WORK/corpus/test.en" | natlev translate "$WORK/models/$model" --trace 2>&1 >/dev/null
done
echo
echo "This corpus is a toy: its scores show that the parts work, not how well they translate."
