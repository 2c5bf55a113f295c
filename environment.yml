# conda env create -f environment.yml
# The dependencies are listed once, in pyproject.toml.
name: cmikeras
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - make
  - pip
  - pip:
      - -e .[notebooks,tfds]
