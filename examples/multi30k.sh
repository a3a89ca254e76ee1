#!/usr/bin/env bash
# `natlev run multi30k_papers`, steered by the variables in common.sh. It downloads a missing CORPUS.
#
#   examples/multi30k.sh WORK [CORPUS]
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

unset SIZE TRAINING AVERAGE STUDENT_FLAGS
source "$(dirname "$0")/common.sh"
pass_student_variables
run multi30k_papers "$CORPUS" "$WORK"
