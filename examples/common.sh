# Turns the shell recipes' variables into settings of `natlev run`. The wrappers source it.

settings=()

# pass VARIABLE KEY...: if the variable has a value, each key gets it.
pass() {
  local value=${!1:-} key
  if [[ -z $value ]]; then return; fi
  for key in "${@:2}"; do settings+=("$key=$value"); done
}

pass BPE_MERGES corpus.bpe_merges
pass TOKENIZER corpus.tokenizer
pass SIZE training.size
pass AVERAGE training.average
pass TRAINING training.flags
if [[ -n ${TRAINING:-} ]]; then settings+=(training.tokens_per_update=0); fi
pass ENGINE teacher.engine
pass PENALTIES tuning.eos_penalties
pass KEEP_BIASES tuning.keep_biases
pass STAGES run.stages
if [[ -n ${TEACHER:-} ]]; then
  settings+=("teacher.path=$TEACHER" "corpus.dictionary=${DICT:?}" "corpus.bpe_codes=${CODES:?}")
fi

# Those of the recipes that train both students.
pass_student_variables() {
  pass SHAPE training.shape
  pass TEACHER_UPDATES teacher.updates
  pass TEACHER_FLAGS teacher.flags
  pass UPDATES fertility.updates levenshtein.updates
  pass FINETUNE_UPDATES fertility.finetune_updates
  pass STUDENT_FLAGS students.flags
  if [[ -n ${STUDENT_FLAGS:-} ]]; then settings+=(students.init=none); fi
  pass FERTILITY_FLAGS fertility.flags
  if [[ -n ${FERTILITY_FLAGS:-} ]]; then settings+=(fertility.glancing=false); fi
  pass LEVENSHTEIN_FLAGS levenshtein.flags
  pass FERTILITY_DECODING fertility.decoding
  pass LEVENSHTEIN_DECODING levenshtein.decoding
  pass FIRST_LENGTH_SCALES tuning.first_length_scales
  pass NPD_SAMPLES tuning.npd_samples
}

# run RECIPE CORPUS WORK [KEY=VALUE...]: the variables override the keys.
run() {
  natlev run "$1" --corpus "$2" --workdir "$3" --set training.workers=0 "${@:4}" \
    ${settings[@]+"${settings[@]}"}
}
