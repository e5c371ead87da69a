# vLLM pins its own torch and transformers, so it has an environment to itself. It needs CUDA.
# `make gpu` creates .venv-vllm with environment.yml's Python, and applies this with `env update`.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pip
  - pip:
      - vllm==0.35.0  # The release whose replies the tests hold.
