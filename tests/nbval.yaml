# What the notebooks run on under nbval: the demo's tasks, on the smallest model, cut short.
settings:
  - name: demo
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    env: python
    tasks: starter
    max_turns: 2
    max_new_tokens: 80
    max_observation_chars: 120
    end_on_repeat: true
    no_action_submits: true
    verify_episodes: 4
    limits: {seconds: 2}
