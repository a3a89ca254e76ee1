#!/usr/bin/env bash
# `natlev run wmt14`, steered by the variables in common.sh.
#
#   examples/wmt14.sh CORPUS WORK
set -euo pipefail
unset SIZE TOKENIZER STUDENT_FLAGS FERTILITY_FLAGS FERTILITY_DECODING LEVENSHTEIN_FLAGS
source "$(dirname "$0")/common.sh"
pass_student_variables
run wmt14 "${1:?usage: $0 CORPUS WORK}" "${2:?usage: $0 CORPUS WORK}"
