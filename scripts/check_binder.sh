#!/usr/bin/env bash
# Prove binder/ as far as that goes without Docker: `make binder`. Arguments name the notebooks to run.
set -euo pipefail
python=${PYTHON:-python3}
if [[ -z ${PROFVIZ_TRACES:-} && -d ../shared/traces ]]; then
  export PROFVIZ_TRACES=$PWD/../shared/traces
fi
conda=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "make binder needs micromamba, mamba or conda on PATH." >&2
  exit 1
}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

echo "== repo2docker accepts the repository"
mkdir "$scratch/repo"
git ls-files -z --cached --others --exclude-standard | tar -c --null -T - | tar -x -C "$scratch/repo"
"$python" -m venv "$scratch/tools"
"$scratch/tools/bin/pip" install --quiet jupyter-repo2docker
cd "$scratch/repo"
"$scratch/tools/bin/repo2docker" --no-build --no-run --user-id 1000 --user-name jovyan . >"$scratch/Dockerfile"
for file in environment.yml postBuild start; do
  grep -q "binder/$file" "$scratch/Dockerfile" || { echo "repo2docker ignores binder/$file." >&2; exit 1; }
done

echo "== the environment solves and installs"
"$conda" env create --quiet --yes --prefix "$scratch/env" --file binder/environment.yml
export JUPYTER_CONFIG_DIR=$scratch/config JUPYTER_DATA_DIR=$scratch/data IPYTHONDIR=$scratch/ipython
inside() { "$conda" run --prefix "$scratch/env" "$@"; }
inside python -c "import torch; assert torch.version.cuda is None, 'not a CPU build'; print('torch', torch.__version__)"

echo "== postBuild adds profviz and nothing else"
inside python -m pip list --format=freeze >"$scratch/before"
inside binder/postBuild >"$scratch/postBuild.log"
inside python -m pip list --format=freeze --exclude profviz | diff "$scratch/before" -

echo "== the notebooks run in it, twice each"
(($#)) || set -- notebooks/*.ipynb
for notebook in "$@"; do
  inside binder/start python scripts/run_notebook_twice.py "$notebook" 2>"$scratch/log" || { cat "$scratch/log" >&2; exit 1; }
done
