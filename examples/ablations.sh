#!/usr/bin/env bash
# The papers' ablations on Multi30k: short runs that each change one thing.
#
#   examples/ablations.sh WORK CORPUS
#
# WORK and CORPUS are those of a finished examples/multi30k.sh; set TEACHER again if it was set
# there. The table goes to WORK/ablations/results.json. ROWS runs only the rows that it names.
set -euo pipefail
if (($# != 2)); then
  echo "usage: $0 WORK CORPUS" >&2
  exit 2
fi
EXAMPLES=$(cd "$(dirname "$0")" && pwd)
MAIN=$(cd "$1" && pwd) CORPUS=$2
ABLATIONS=$MAIN/ablations
: "${UPDATES:=300}" "${PENALTIES:=0.5 1 2}" "${ROWS:=}"
: "${TEACHER:=$MAIN/checkpoints/teacher/checkpoint_best.pt}"
export UPDATES PENALTIES TEACHER FINETUNE_UPDATES=0
export DICT=$MAIN/data/dict.en.txt CODES=$MAIN/data/codes
mkdir -p "$ABLATIONS"

if [[ ! -e $ABLATIONS/real/fertilities ]]; then
  cp -RT "$MAIN/data" "$ABLATIONS/real"
  natlev align "$ABLATIONS/real"
fi

rows=()
wanted() { [[ -z $ROWS || " $ROWS " == *" $1 "* ]]; }

# run NAME KIND STAGES SETTING: stages of the Multi30k recipe, in a work folder of their own.
run() {
  local work=$ABLATIONS/$1
  ln -sfn "$MAIN/data" "$work/data"
  # The papers' own decoding, without the search.
  env FERTILITY_DECODING="--collapse-repeats --no-search" LEVENSHTEIN_DECODING=--no-search \
    STAGES="$3 tune-$2 test-$2" "$4" "$EXAMPLES/multi30k.sh" "$work" "$CORPUS"
  rows+=("$1" "$work/output/$2.json")
}

# row NAME KIND TARGETS FLAGS...: a short run.
row() {
  wanted "$1" || return 0
  mkdir -p "$ABLATIONS/$1"
  ln -sfn "$3" "$ABLATIONS/$1/distilled"
  run "$1" "$2" "$2" "${2^^}_FLAGS=--warmup-updates $((UPDATES / 5)) --disable-validation ${*:4}"
}

# full_row NAME MODEL FLAGS...: decodes one of the main recipe's fertility models.
full_row() {
  wanted "$1" || return 0
  mkdir -p "$ABLATIONS/$1/models"
  [[ -e $ABLATIONS/$1/models/fertility ]] || cp -RT "$MAIN/models/$2" "$ABLATIONS/$1/models/fertility"
  run "$1" fertility "" "FERTILITY_DECODING=--collapse-repeats --no-search ${*:3}"
}

distilled=$MAIN/distilled real=$ABLATIONS/real states=--copy-encoder-states
glancing="--glancing-ratio 0.5 --glancing-final-ratio 0.3 --glancing-updates $UPDATES"

row fertility fertility "$distilled" $states $glancing
row fertility-real-targets fertility "$real" $states $glancing
PENALTIES=0 row fertility-uniform-copy fertility "$distilled" $states $glancing --uniform-copy
row fertility-no-positional fertility "$distilled" $states $glancing --no-positional-attention
row fertility-no-glancing fertility "$distilled" $states
row levenshtein levenshtein "$distilled"
row levenshtein-stock-rollin levenshtein "$distilled" \
  --rollin-alpha 0 --rollin-beta 0 --rollin-own 0 --rollin-argmax
row levenshtein-early-exit levenshtein "$distilled" --early-exit 1,2
full_row full-argmax fertility
full_row full-average fertility --fertility-decoding average
full_row full-finetuned finetuned

python - "$ABLATIONS/results.json" "${rows[@]}" <<'PYTHON'
import json, sys
names, files = sys.argv[2::2], sys.argv[3::2]
rows = [json.load(open(file))["row"] | {"system": name} for name, file in zip(names, files)]
json.dump({"rows": rows}, open(sys.argv[1], "w"), indent=2)
for row in rows:
    print(f"{row['system']:<28} BLEU {row['bleu']:5.2f}  length {row['length_ratio']:.3f}")
PYTHON
