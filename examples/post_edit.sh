#!/usr/bin/env bash
# Trains a Levenshtein Transformer to edit drafts, and reports BLEU and TER before and after.
#
#   examples/post_edit.sh CORPUS WORK [SRC DRAFT TGT]
#
# CORPUS holds train and valid (or dev) files, and perhaps test files, for sources, drafts and
# references. The endings default to MLQE-PE's: src, mt and pe. With TEACHER, DICT and CODES set,
# the targets are distilled and the model starts from the teacher's weights.
set -euo pipefail
if (($# != 2 && $# != 5)); then
  echo "usage: $0 CORPUS WORK [SRC DRAFT TGT]" >&2
  exit 2
fi
CORPUS=$1 WORK=$2 SRC=${3:-src} DRAFT=${4:-mt} TGT=${5:-pe}
: "${UPDATES:=4000}" "${AVERAGE:=1}"
: "${TRAINING:=--max-tokens 2000 --lr 0.003 --lr-scheduler polynomial_decay --warmup-updates 200 \
  --total-num-update $UPDATES}"
source "$(dirname "$0")/common.sh"

: "${SIZE:=tiny}" "${BPE_MERGES:=4000}" "${TEACHER:=}" "${FLAGS:=}"
: "${START:=}"  # a Levenshtein checkpoint to go on from, in place of the teacher's weights
: "${KEEP_BIASES:=0 1 2 4 16}" "${PENALTIES:=0 1 2}"  # tried on valid

has() { [[ -e $(text_path "$CORPUS/$1.$SRC") ]]; }
valid=$(has valid && echo valid || echo dev)
final=$(has test && echo test || echo "$valid")
data=$WORK/data start=()

prepare() {
  local subwords=(--bpe-merges "$BPE_MERGES")
  if [[ -n $TEACHER ]]; then subwords=(--srcdict "${DICT:?}" --bpe-codes "${CODES:?}"); fi
  natlev prepare -s "$SRC" -t "$TGT" --draft-lang "$DRAFT" --destdir "$WORK/data" --overwrite \
    --trainpref "$CORPUS/train" --validpref "$CORPUS/$valid" "${subwords[@]}" \
    ${TOKENIZER:+--tokenizer "$TOKENIZER"}
}

train_editor() {
  train editor "$data" --task natlev_levenshtein --arch "natlev_levenshtein_$SIZE" \
    --criterion natlev_levenshtein --draft-lang "$DRAFT" --max-update "$UPDATES" \
    --eval-bleu --eval-bleu-remove-bpe --eval-tokenized-bleu ${start[@]+"${start[@]}"} $FLAGS
  export_model editor "$data"
}

# edit SPLIT KEEP_BIAS PENALTY
edit() {
  natlev translate "$WORK/models/editor" --input "$(text_path "$CORPUS/$1.$SRC")" \
    --drafts "$(text_path "$CORPUS/$1.$DRAFT")" --keep-bias "$2" --iter-decode-eos-penalty "$3"
}

choose() {
  local bias penalty bleu
  for bias in $KEEP_BIASES; do
    for penalty in $PENALTIES; do
      bleu=$(edit "$valid" "$bias" "$penalty" | score "$CORPUS/$valid.$TGT" bleu --score-only)
      echo "$bleu $bias $penalty"
    done
  done | LC_ALL=C sort -s -k1,1gr >"$WORK/output/editor.choices"
}

edit_final() {
  read -r _ bias penalty <"$WORK/output/editor.choices"
  edit "$final" "$bias" "$penalty" >"$WORK/output/edited.txt"
}

stage prepare prepare
if [[ -n $TEACHER ]]; then
  stage distill distill "$data" "$WORK/distilled" "$TEACHER"
  data=$WORK/distilled start=(--teacher "$TEACHER" --teacher-init all)
fi
if [[ -n $START ]]; then start=(--finetune-from-model "$START"); fi
stage train train_editor
stage tune choose
stage edit edit_final

if [[ -z $STAGES ]]; then
  read -r _ bias penalty <"$WORK/output/editor.choices"
  echo "Scores on $final, with keep bias $bias and penalty $penalty, the best on $valid."
  echo "Before:"
  text "$CORPUS/$final.$DRAFT" | score "$CORPUS/$final.$TGT" bleu ter --format text
  echo "After:"
  score "$CORPUS/$final.$TGT" bleu ter --format text <"$WORK/output/edited.txt"
fi
