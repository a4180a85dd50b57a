# Sourced by the scripts that install outside the checkout. It gives them the folder $scratch, and `install_into`.
set -euo pipefail
unset PYTHONDONTWRITEBYTECODE  # nothing is compiled as it is installed, and what runs is compiled once
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

.venv/bin/python -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
  --target "$scratch/uv" --constraint constraints.txt uv
uv=$scratch/uv/bin/uv
# uv does not read pip's settings.
index=${PIP_INDEX_URL:-$(.venv/bin/python -m pip config get global.index-url 2>/dev/null || true)}
[[ -z $index ]] || export UV_DEFAULT_INDEX=$index

# install_into NAME ARGUMENTS...: makes the environment $scratch/NAME, on $python if that is set.
install_into() {
  "$uv" venv --quiet --python "${python:-.venv/bin/python}" "$scratch/$1"
  "$uv" pip install --quiet --python "$scratch/$1/bin/python" "${@:2}"
}
