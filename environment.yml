# For reading and writing the notebooks: conda env create -f environment.yml
name: uncreg
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - jupyterlab
  - quarto
  - pip
  - pip:
      - -c constraints.txt
      - -e .[dev]
