# Everything that profviz depends on is listed, so that postBuild's pip replaces nothing.
name: profviz
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu>=2.6
  - cxx-compiler
  - accelerate
  - anywidget>=0.9.13
  - backports.zstd>=1.0
  - fsspec>=2024.2
  - ipywidgets>=7.7.1
  - jinja2>=3.1.5
  - jupyterlab>=4.2
  - msgspec>=0.19
  - numba>=0.60
  - numpy>=1.26
  - pandas>=2.2.3
  - pip
  - plotly>=5.24.1
  - psutil>=5.9
  - pyarrow>=17
  - scipy>=1.13
  - tqdm>=4.66
  - traitlets>=5.7.1
  - transformers
