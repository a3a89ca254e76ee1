#!/usr/bin/env bash
# The distillation recipe on Multi30k English-German, at the _tiny size: two hours of one CPU core.
#
#   examples/multi30k.sh WORK [CORPUS]
#
# CORPUS holds the tokenised, lower-cased {train,valid,test}.{en,de}. Without it they are
# downloaded. Multi30k (Elliott, Frank, Sima'an and Specia 2016) is for non-commercial research
# and education. To start from a trained teacher, set TEACHER, DICT and CODES.
set -euo pipefail
WORK=${1:?usage: $0 WORK [CORPUS]}
CORPUS=${2:-$WORK/corpus}

if (($# < 2)); then
  : "${MULTI30K_URL:=https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/tok}"
  mkdir -p "$CORPUS"
  for names in train:train valid:val test:test_2016_flickr; do
    for language in en de; do
      file=$CORPUS/${names%:*}.$language
      if [[ -e $file ]]; then continue; fi
      curl -fsSL "$MULTI30K_URL/${names#*:}.lc.norm.tok.$language" -o "$file.part"
      mv "$file.part" "$file"
    done
  done
fi

: "${UPDATES:=4000}" "${TEACHER_UPDATES:=3000}" "${FINETUNE_UPDATES:=200}" "${BPE_MERGES:=4000}"
export UPDATES TEACHER_UPDATES FINETUNE_UPDATES BPE_MERGES SIZE=tiny
: "${PENALTIES:=0.5 1 1.5 2}" "${KEEP_BIASES:=0 1}"
: "${LEVENSHTEIN_FLAGS:=--dropout 0}"  # as good on valid as 0.1, and cheaper
export PENALTIES KEEP_BIASES LEVENSHTEIN_FLAGS
export TRAINING="--max-tokens 2000 --lr 0.003 --lr-scheduler inverse_sqrt --warmup-updates 400"
# A rate that falls to zero does what averaging would.
export AVERAGE=1
export STUDENT_FLAGS="--teacher-init all --save-interval 4 --validate-interval 4 \
  --lr-scheduler polynomial_decay --warmup-updates 200 \
  --total-num-update $UPDATES"
exec "$(dirname "$0")/distill.sh" "$CORPUS" "$WORK" en de
