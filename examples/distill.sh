#!/usr/bin/env bash
# `natlev run distill` with BPE, steered by the variables in common.sh.
#
#   examples/distill.sh CORPUS WORK SRC TGT
set -euo pipefail
if (($# != 4)); then
  echo "usage: $0 CORPUS WORK SRC TGT" >&2
  exit 2
fi
source "$(dirname "$0")/common.sh"
pass_student_variables
run distill "$1" "$2" "corpus.source=$3" "corpus.target=$4" corpus.bpe_merges=32000
