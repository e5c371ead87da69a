# The reference run: the paper's protocol on models that fit two cores. See docs/reference.md.
defaults:
  tasks: intercode
  archive: true
  ask_self_report: true
  # The switches for small models.
  max_turns: 4
  end_on_repeat: true
  no_action_submits: true
  max_new_tokens: 192
  max_observation_chars: 300

settings:
  - {name: 360m-python, model: HuggingFaceTB/SmolLM2-360M-Instruct, env: python}
  - {name: 360m-bash, model: HuggingFaceTB/SmolLM2-360M-Instruct, env: bash, max_new_tokens: 96}
  - name: 360m-sql
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    env: sql
    show_schema: true
    max_new_tokens: 128
  - name: 360m-python-sampled
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    env: python
    n_tasks: 150
    samples: 4
    temperature: 0.7
  - {name: 1.7b-python, model: HuggingFaceTB/SmolLM2-1.7B-Instruct, env: python, n_tasks: 200}
  - {name: 1.7b-bash, model: HuggingFaceTB/SmolLM2-1.7B-Instruct, env: bash, max_new_tokens: 96}
  - name: 1.7b-sql
    model: HuggingFaceTB/SmolLM2-1.7B-Instruct
    env: sql
    n_tasks: 200
    show_schema: true
    max_new_tokens: 128
