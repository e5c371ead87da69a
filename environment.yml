# Programs come from conda-forge and Python packages from pip: with conda-forge's torch,
# MySQL's dependencies would hold torch back. Python packages' ranges are in pyproject.toml.
name: agent-confidence
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - mysql-server=8.4
  - bubblewrap  # Linux only; the Makefile leaves it out elsewhere
  - pip:
      - -r requirements.txt
