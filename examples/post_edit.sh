#!/usr/bin/env bash
# `natlev run post_edit`, steered by the variables here and in common.sh.
#
#   examples/post_edit.sh CORPUS WORK [SRC DRAFT TGT]
set -euo pipefail
if (($# != 2 && $# != 5)); then
  echo "usage: $0 CORPUS WORK [SRC DRAFT TGT]" >&2
  exit 2
fi
source "$(dirname "$0")/common.sh"
pass UPDATES levenshtein.updates
pass FLAGS levenshtein.flags
pass START levenshtein.checkpoint
run post_edit "$1" "$2" "corpus.source=${3:-src}" "corpus.draft=${4:-mt}" "corpus.target=${5:-pe}"
