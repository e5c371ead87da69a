# The reference run: the paper's protocol on models that fit two cores. See docs/reference.md.
defaults:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  # With these two fixed, the run resumes from its shards on any machine.
  revision: a10cc1512eabd3dde888204e902eca88bddb4951
  dtype: float32
  archive: true
  max_new_tokens: 192
  max_observation_chars: 300
  # The switches for small models.
  max_turns: 4
  end_on_repeat: true
  no_action_submits: true

settings:
  - {name: 360m-python, env: python}
  - {name: 360m-bash, env: bash, max_new_tokens: 96}
  - {name: 360m-sql, env: sql, max_new_tokens: 128, show_schema: true}
  - {name: 360m-python-sampled, env: python, n_tasks: 150, samples: 4, temperature: 0.7}
  - name: 1.7b-python
    model: &large HuggingFaceTB/SmolLM2-1.7B-Instruct
    revision: &large-revision 31b70e2e869a7173562077fd711b654946d38674
    dtype: &large-dtype bfloat16 # The checkpoint's own. Slow on a CPU without AVX512-BF16 or AMX.
    env: python
    n_tasks: 200
  - name: 1.7b-bash
    model: *large
    revision: *large-revision
    dtype: *large-dtype
    env: bash
    max_new_tokens: 96
  - name: 1.7b-sql
    model: *large
    revision: *large-revision
    dtype: *large-dtype
    env: sql
    n_tasks: 200
    max_new_tokens: 128
    show_schema: true

  # Two more model families, with the same prompts and switches.
  - <<: &3b
      <<: &family
        dtype: *large-dtype
        token_layers: [0.75]
        verify_episodes: 4
        methods: [logprob, htc, ltd, arp, fusion, hindsight, attention, window,
          difficulty, counts, tfidf, self_report, shuffled, combined, combined_states]
      model: HuggingFaceTB/SmolLM3-3B
      revision: fcdab600285a1a9288ed2b08a38e2499bb9cca79
    name: 3b-python
    env: python
    n_tasks: 150
  - {<<: *3b, name: 3b-bash, env: bash, max_new_tokens: 96}
  - {<<: [*3b, &sql {env: sql, max_new_tokens: 128, show_schema: true}], name: 3b-sql, n_tasks: 400,
    publish_states: true}
  - {<<: [*3b, *sql], name: 3b-sql-sampled, n_tasks: 75, samples: 4, temperature: 0.7}
  - <<: *3b # Under the protocol of paper.yaml.
    name: 3b-sql-paper
    env: sql
    n_tasks: 100
    prompt: paper
    max_turns: 10
    max_new_tokens: 512
    max_context: 16384
    max_observation_chars: 2000
    end_on_repeat: false
    no_action_submits: false
  - <<: &granite
      <<: *family
      model: ibm-granite/granite-3.3-2b-instruct
      revision: 707f574c62054322f6b5b04b6d075f0a8f05e0f0
    name: granite-python
    env: python
    n_tasks: 150
  - {<<: *granite, name: granite-bash, env: bash, max_new_tokens: 96}
  - {<<: [*granite, *sql], name: granite-sql, n_tasks: 400}
