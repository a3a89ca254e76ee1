# What the recipes share. Source it after setting WORK, SRC and TGT.
# Variables that hold several flags are left unquoted on purpose; paths are always quoted.

EXAMPLES=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
mkdir -p "$WORK"/{done,logs,output}

# fairseq-train uses every GPU that it sees. Distillation runs one shard on each.
GPUS=$(python -c 'import torch; print(torch.cuda.device_count())')

: "${TOKENIZER:=}"  # moses for raw text; empty for text that is already tokenised
: "${TRAINING:=--max-tokens 4096 --lr 0.0005 --lr-scheduler inverse_sqrt --warmup-updates 4000}"
: "${AVERAGE:=5}"   # last epochs to average at export
: "${STAGES:=}"     # run only these stages; empty for all

# stage NAME COMMAND...: runs the command unless an earlier run finished it.
stage() {
  local name=$1
  shift
  if [[ -n $STAGES && " $STAGES " != *" $name "* ]]; then return; fi
  if [[ -e $WORK/done/$name ]]; then
    echo "== $name: done before"
    return
  fi
  echo "== $name"
  local started=$SECONDS
  # A subshell of its own, so that `times` reports this stage's CPU time alone.
  (
    trap 'if (($?)); then tail -n 15 "$WORK/logs/$name.log" >&3; fi' EXIT
    "$@"
    times >"$WORK/done/$name"
  ) 3>&2 >>"$WORK/logs/$name.log" 2>&1
  echo "   $((SECONDS - started)) s; log in $WORK/logs/$name.log"
}

# train NAME DATA FLAGS...: resumes from its last checkpoint after a kill.
train() {
  local name=$1 data=$2
  shift 2
  local precision=()
  if ((GPUS > 0)); then precision=(--fp16); fi
  fairseq-train "$data" --user-dir fairseq_natlev --save-dir "$WORK/checkpoints/$name" \
    --optimizer adam --adam-betas '(0.9, 0.98)' --label-smoothing 0.1 \
    --keep-last-epochs "$AVERAGE" --log-format simple --log-interval 100 --num-workers 0 \
    ${precision[@]+"${precision[@]}"} $TRAINING "$@"
}

# export_model NAME DATA [COUNT]: averages the last COUNT checkpoints into models/NAME.
export_model() {
  local folder=$WORK/checkpoints/$1 paths file
  paths=$folder/checkpoint_last.pt
  for file in $(ls "$folder" | grep -E '^checkpoint[0-9]+\.pt$' | sort -Vr); do
    if (($(tr -cd : <<<"$paths" | wc -c) + 1 >= ${3:-$AVERAGE})); then break; fi
    cmp -s "$folder/$file" "$folder/checkpoint_last.pt" || paths+=:$folder/$file
  done
  natlev export "$2" --path "$paths" --destdir "$WORK/models/$1" --overwrite
}

# distill DATA DESTINATION TEACHER
distill() {
  local engine=fairseq shards=$((GPUS > 0 ? GPUS : 1)) jobs=() shard job
  if python -c 'import ctranslate2' 2>/dev/null; then engine=ctranslate2; fi
  for ((shard = 0; shard < shards; shard++)); do
    natlev distill "$1" --destdir "$2" --path "$3" --beam 4 --engine "${ENGINE:-$engine}" \
      --num-shards "$shards" --shard-id "$shard" --overwrite \
      --device "$( ((GPUS > 0)) && echo "cuda:$shard" || echo cpu)" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
}

# text_path FILE, text FILE: the name and the content of a corpus file, gzipped or not.
text_path() { if [[ -e $1 ]]; then echo "$1"; else echo "$1.gz"; fi; }
text() { gzip -dcf "$(text_path "$1")"; }

# Text that the user tokenised is scored as it is.
BLEU_TOKENIZER=$([[ -n $TOKENIZER ]] && echo 13a || echo none)

# score REFERENCES METRIC FLAGS... < hypotheses
score() {
  text "$1" >"$WORK/output/reference"
  sacrebleu "$WORK/output/reference" --tokenize "$BLEU_TOKENIZER" --force --width 2 -m "${@:2}"
}
