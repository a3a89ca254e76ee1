#!/usr/bin/env bash
# `natlev run iwslt`, steered by the variables in common.sh.
#
#   examples/iwslt.sh CORPUS WORK
set -euo pipefail
unset SIZE TOKENIZER STUDENT_FLAGS FERTILITY_FLAGS FERTILITY_DECODING
source "$(dirname "$0")/common.sh"
pass_student_variables
run iwslt "${1:?usage: $0 CORPUS WORK}" "${2:?usage: $0 CORPUS WORK}"
