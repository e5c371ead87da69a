# An 8B model under the protocol of paper.yaml, on a CPU. It needs AVX512-BF16 or AMX, and a machine
# of 24 GB with nothing else heavy on it.
#
# These comparisons were fixed before any episode of these settings was generated. A trial of 12 SQL
# tasks came earlier, and no probe was fitted to it. Each comparison is made in each setting, with a
# paired 95% interval that draws whole groups of tasks. `8b-sql`, the largest, is the main test.
#
# The paper's three claims, on its stratified folds:
# 1. Token confidence discriminates worst: the AUROC of each of `htc`, `ltd` and `arp` minus that of
#    `logprob`.
# 2. Its trajectory adds to it: the AUROC of `htc` minus that of `logprob`.
# 3. A hidden-state method is best: the AUROC of `arp` minus that of `htc`, and of `logprob`, and
#    the same two differences in the Brier score with their signs reversed. The differences of `ltd`
#    are reported beside them, and do not decide the claim: ARP has the best AUROC in eight of the
#    paper's nine settings.
# A claim is confirmed in a setting if all its intervals lie above 0, and refuted if one lies below
# 0. Otherwise it is undecided, and we say whether the estimates are in the paper's order.
#
# What the states add to all controls, on the grouped folds:
# 4. The AUROC of `combined_states` minus that of `combined`, on all episodes.
# 5. The same on the quiet episodes, with probes that were fitted on all episodes.
# The states add to the controls, on those episodes, if the interval lies above 0.
#
# All five are reported for every setting, uncorrected for their number. A setting with too few
# successes or failures is reported as not estimable, and its tasks are not drawn again.
#
# The sizes were first 400, 150 and 100. For lack of CPU time, `8b-sql` was cut to its first 300
# tasks before any probe was fitted to it, and `8b-bash` was raised to keep 600 episodes in all.
defaults:
  model: ibm-granite/granite-3.3-8b-instruct
  revision: 51dd4bc2ade4059a6bd87649d68aa11e4fb2529b
  dtype: bfloat16 # The checkpoint's own.
  memory_gb: 1.5 # Keeps the model's process under 19 GiB.
  tasks: intercode
  seed: 0 # Draws the tasks.
  archive: true
  prompt: paper
  max_turns: 10
  temperature: 0.0
  max_new_tokens: 512
  max_context: 16384
  max_observation_chars: 2000
  # The options that help small models are all off.
  show_schema: false
  end_on_repeat: false
  no_action_submits: false
  reply_start: ""
  token_layers: [0.75]
  verify_episodes: 4
  # Without `attention`, which takes too long to fit at this width.
  methods: [logprob, htc, ltd, arp, fusion, hindsight, window,
    difficulty, counts, tfidf, self_report, shuffled, combined, combined_states]

settings:
  - {name: 8b-sql, env: sql, n_tasks: 300}
  - {name: 8b-python, env: python, n_tasks: 150}
  - {name: 8b-bash, env: bash, n_tasks: 150}
