- study/overview.ipynb
- study/methods.ipynb
- study/limits.ipynb
- section: Wang et al.
  contents:
    - study/in-domain.ipynb
    - study/out-of-domain.ipynb
    - study/translation.ipynb
    - study/full-size.ipynb
    - study/ebmsass.ipynb
    - study/self-training.ipynb
    - study/encoders.ipynb
    - study/examples.ipynb
    - study/disagreement.ipynb
- section: Desai and Durrett
  contents:
    - study/classifiers.ipynb
    - study/calibration.ipynb
    - study/hard-pairs.ipynb
- section: Maru et al.
  contents:
    - study/senses.ipynb
    - study/senses-uncertainty.ipynb
- section: What we add
  contents:
    - study/gains.ipynb
    - study/default.ipynb
    - study/beyond.ipynb
    - study/base-size.ipynb
    - study/kinds.ipynb
    - study/shapes.ipynb
    - study/promises.ipynb
    - study/trust.ipynb
    - study/sets.ipynb
    - study/labelling.ipynb
    - study/estimation.ipynb
- study/findings.md
- study/benchmarks.md
