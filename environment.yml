name: avgrl
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - pip:
      - -r requirements.lock
      - -e .
