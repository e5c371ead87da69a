# An addition to the environment that environment.yml makes, which holds Python, MySQL and
# bubblewrap already. `make gpu` applies it with `env update`.
# The awq extra's gptqmodel raises torch to the release that it needs.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pip
  - pip:
      - -e .[awq]
