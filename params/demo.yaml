# The demo: a small model on the model-written starter tasks, in minutes on two cores.
# Every key is described in docs/parameters.md.
settings:
  - name: demo
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    env: python
    tasks: starter
    max_turns: 4
    max_new_tokens: 192
    max_observation_chars: 300
    # A small model that is stuck repeats itself, and one that is done often just says so.
    end_on_repeat: true
    no_action_submits: true
    # The starter tasks take microseconds, so an endless loop needn't get the usual ten seconds.
    limits: {seconds: 2}
