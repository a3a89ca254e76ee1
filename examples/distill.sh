#!/usr/bin/env bash
# From parallel text through a teacher, distillation and alignment to both students and a table.
#
#   examples/distill.sh CORPUS WORK SRC TGT
#
# CORPUS holds train, valid and test files with the endings .SRC and .TGT, gzipped or not.
# Run it again after a kill: finished stages are skipped. The variables below, and those in
# common.sh, can be set in the environment; toy.sh and multi30k.sh do nothing else.
set -euo pipefail
if (($# != 4)); then
  echo "usage: $0 CORPUS WORK SRC TGT" >&2
  exit 2
fi
CORPUS=$1 WORK=$2 SRC=$3 TGT=$4
source "$(dirname "$0")/common.sh"

: "${SIZE:=base}"               # tiny, iwslt, base or big
: "${SHAPE:=}"                  # size flags for all three models, such as --encoder-layers 2
: "${BPE_MERGES:=32000}"
: "${TEACHER:=}"                # a trained transformer to use; then also give its DICT and CODES
: "${TEACHER_UPDATES:=100000}"
: "${UPDATES:=300000}"          # for each student
: "${FINETUNE_UPDATES:=5000}"   # 0 leaves fine-tuning out
: "${TEACHER_FLAGS:=}"
: "${STUDENT_FLAGS:=--teacher-init all}"
: "${LEVENSHTEIN_FLAGS:=}"
: "${FERTILITY_FLAGS:=--copy-encoder-states --glancing-ratio 0.5 --glancing-final-ratio 0.3 --glancing-updates $UPDATES}"
: "${FERTILITY_DECODING:=--collapse-repeats}"
: "${PENALTIES:=0 0.5 1 1.5 2 3}"  # tried on valid, like the next two
: "${FIRST_LENGTH_SCALES:=1 1.2}"  # for the Levenshtein model from nothing
: "${KEEP_BIASES:=0 1 2}"          # and from the one-pass translation
: "${NPD_SAMPLES:=10 100}"

DATA=$WORK/data DISTILLED=$WORK/distilled
teacher=${TEACHER:-$WORK/checkpoints/teacher/checkpoint_best.pt}

prepare() {
  local subwords=(--bpe-merges "$BPE_MERGES")
  if [[ -n $TEACHER ]]; then subwords=(--srcdict "${DICT:?}" --bpe-codes "${CODES:?}"); fi
  natlev prepare -s "$SRC" -t "$TGT" --destdir "$DATA" --overwrite "${subwords[@]}" \
    --trainpref "$CORPUS/train" --validpref "$CORPUS/valid" --testpref "$CORPUS/test" \
    ${TOKENIZER:+--tokenizer "$TOKENIZER"}
}

train_teacher() {
  # The students' size, spelled out for fairseq's own transformer.
  local size
  size=$(python "$EXAMPLES/size_flags.py" "$SIZE")
  # Stock layers hold unused weights, which pytorch_ddp refuses.
  train teacher "$DATA" --arch transformer --share-all-embeddings --ddp-backend legacy_ddp \
    --criterion label_smoothed_cross_entropy --max-update "$TEACHER_UPDATES" \
    --skip-invalid-size-inputs-valid-test $size $SHAPE $TEACHER_FLAGS
}

# student NAME KIND FLAGS...
student() {
  local name=$1 kind=$2
  shift 2
  train "$name" "$DISTILLED" --task "natlev_$kind" --arch "natlev_${kind}_$SIZE" \
    --criterion "natlev_$kind" --teacher "$teacher" --max-update "$UPDATES" \
    --eval-bleu --eval-bleu-remove-bpe --eval-tokenized-bleu \
    --best-checkpoint-metric bleu --maximize-best-checkpoint-metric $SHAPE $STUDENT_FLAGS "$@"
  export_model "$name" "$DISTILLED"
}

finetune() {
  AVERAGE=1 TRAINING="$(sed -E 's/--(warmup-updates|total-num-update) [0-9]+//g' <<<"$TRAINING")" \
    STUDENT_FLAGS= student finetuned fertility $FERTILITY_FLAGS \
    --criterion natlev_fertility_finetune --finetune-from-model "$WORK/models/fertility/model.pt" \
    --lr 2e-5 --lr-scheduler fixed --max-update "$FINETUNE_UPDATES" \
    --glancing-ratio 0 --glancing-final-ratio 0 --glancing-updates 1
}

# generate SPLIT CHECKPOINT FLAGS...
generate() {
  fairseq-generate "$DATA" --user-dir fairseq_natlev -s "$SRC" -t "$TGT" --gen-subset "$1" \
    --path "$2" --batch-size 128 --num-workers 0 --remove-bpe \
    --scoring sacrebleu --sacrebleu-tokenizer "$BLEU_TOKENIZER" \
    ${TOKENIZER:+--tokenizer "$TOKENIZER"} "${@:3}"
}

# valid_bleu KIND MODEL FLAGS...
valid_bleu() {
  generate valid "$WORK/models/$2/model.pt" --task "natlev_$1" --quiet "${@:3}" |
    sed -nE 's/.*BLEU[^ ]* = ([0-9.]+).*/\1/p'
}

# grid [FLAG VALUES]: one line of flags for each penalty, and for each of FLAG's values.
grid() {
  local penalty value
  for penalty in $PENALTIES; do
    for value in ${2:-none}; do echo "--iter-decode-eos-penalty $penalty${1:+ $1 $value}"; done
  done
}

# choose NAME MODELS GRID SCORER FLAGS...: ranks the models and the grid's settings on valid.
choose() {
  local name=$1 models=$2 grid scorer=$4 model settings bleu
  mapfile -t grid <<<"$3"
  shift 4
  for model in $models; do
    for settings in "${grid[@]}"; do
      bleu=0
      if [[ $models == *" "* || ${#grid[@]} -gt 1 ]]; then bleu=$($scorer "$model" $settings "$@"); fi
      echo "$bleu $model $settings"
    done
  done | LC_ALL=C sort -s -k1,1gr >"$WORK/output/$name.choices"
}

# evaluate ROW CHOICES KIND FLAGS...: decodes the test set, once, with the best choice.
evaluate() {
  local row=$1 choices=$2 kind=$3 model settings
  shift 3
  read -r _ model settings <"$WORK/output/$choices.choices"
  generate test "$WORK/models/$model/model.pt" --task "natlev_$kind" --print-step $settings "$@" 2>&1 |
    tee "$WORK/output/$row.generate"
}

# edit_drafts SPLIT MODEL FLAGS...: the Levenshtein model starts from the one-pass translation.
edit_drafts() {
  local drafter
  read -r _ drafter _ <"$WORK/output/fertility.choices"
  natlev translate "$WORK/models/$2" --draft-model "$WORK/models/$drafter" $FERTILITY_DECODING \
    --input "$(text_path "$CORPUS/$1.$SRC")" --batch-size 128 "${@:3}"
}

drafted_valid_bleu() { edit_drafts valid "$@" | score "$CORPUS/valid.$TGT" bleu --score-only; }

evaluate_drafted() {
  local model settings row=$WORK/output/levenshtein-drafted
  read -r _ model settings <"$row.choices"
  { edit_drafts test "$model" $settings >"$row.txt"; } 2>&1 | tee "$row.summary"
}

evaluate_teacher() {
  generate test "$teacher" --beam 4 2>&1 | tee "$WORK/output/teacher.generate"
}

stage prepare prepare
[[ -n $TEACHER ]] || stage teacher train_teacher
stage distill distill "$DATA" "$DISTILLED" "$teacher"
stage align natlev align "$DISTILLED"
stage fertility student fertility fertility $FERTILITY_FLAGS
fertility_models=fertility
if ((FINETUNE_UPDATES > 0)); then
  stage finetune finetune
  fertility_models="fertility finetuned"
fi
stage levenshtein student levenshtein levenshtein $LEVENSHTEIN_FLAGS

stage test-teacher evaluate_teacher
stage tune-levenshtein choose levenshtein levenshtein \
  "$(grid --first-length-scale "$FIRST_LENGTH_SCALES")" "valid_bleu levenshtein"
stage test-levenshtein evaluate levenshtein levenshtein levenshtein
stage tune-fertility choose fertility "$fertility_models" "$(grid)" "valid_bleu fertility" \
  $FERTILITY_DECODING
stage test-fertility evaluate fertility fertility fertility $FERTILITY_DECODING
stage tune-drafted choose levenshtein-drafted levenshtein "$(grid --keep-bias "$KEEP_BIASES")" \
  drafted_valid_bleu
stage test-drafted evaluate_drafted
rows=(teacher levenshtein levenshtein-drafted fertility)
for samples in $NPD_SAMPLES; do
  stage "test-npd$samples" evaluate "fertility-npd$samples" fertility fertility \
    $FERTILITY_DECODING --fertility-decoding npd --npd-samples "$samples" --teacher "$teacher"
  rows+=("fertility-npd$samples")
done

if [[ -z $STAGES ]]; then
  python "$EXAMPLES/report.py" "$WORK" <(text "$CORPUS/test.$TGT") "$BLEU_TOKENIZER" "${rows[@]}"
fi
