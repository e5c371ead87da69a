# Two more model families for the reference run, with its prompts and switches. See docs/reference.md.
defaults:
  model: HuggingFaceTB/SmolLM3-3B
  revision: fcdab600285a1a9288ed2b08a38e2499bb9cca79
  dtype: bfloat16 # The checkpoints' own. Slow on a CPU without AVX512-BF16 or AMX.
  verify_episodes: 4
  archive: true
  token_layers: [0.75]
  methods: [logprob, htc, ltd, arp, fusion, hindsight, attention, window,
    difficulty, counts, tfidf, self_report, shuffled, combined, combined_states]
  max_observation_chars: 300
  max_turns: 4
  end_on_repeat: true
  no_action_submits: true

settings:
  - <<: &sql {env: sql, n_tasks: 400, max_new_tokens: 128, show_schema: true}
    name: 3b-sql
    publish_states: true
  - <<: *sql
    name: granite-sql
    model: &granite ibm-granite/granite-3.3-2b-instruct
    revision: &granite-revision 707f574c62054322f6b5b04b6d075f0a8f05e0f0
  - {<<: *sql, name: 3b-sql-sampled, n_tasks: 75, samples: 4, temperature: 0.7}
  - &python {name: 3b-python, env: python, n_tasks: 150, max_new_tokens: 192}
  - {<<: *python, name: granite-python, model: *granite, revision: *granite-revision}
  - &bash {name: 3b-bash, env: bash, max_new_tokens: 96}
  - {<<: *bash, name: granite-bash, model: *granite, revision: *granite-revision}
  # The protocol of paper.yaml.
  - name: 3b-sql-paper
    env: sql
    n_tasks: 100
    prompt: paper
    max_turns: 10
    max_new_tokens: 512
    max_context: 16384
    max_observation_chars: 2000
    end_on_repeat: false
    no_action_submits: false
