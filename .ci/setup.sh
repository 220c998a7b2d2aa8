# shellcheck shell=bash
# For ./dev: installs what is missing, and says so. $root is the checkout and $venv its Python environment.

say() { printf 'dev: %s\n' "$*" >&2; }
die() { say "$@"; exit 1; }

# need_package PACKAGE TEST...: unless TEST succeeds, the next install_packages installs PACKAGE.
missing_packages=()
need_package() { "${@:2}" >/dev/null 2>&1 || missing_packages+=("$1"); }

install_packages() {
  ((${#missing_packages[@]})) || return 0
  command -v apt-get >/dev/null || die "please install what Debian calls ${missing_packages[*]}"
  say "installing with apt: ${missing_packages[*]}"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update >&2
  "${apt[@]}" install -y --no-install-recommends "${missing_packages[@]}" >&2
  missing_packages=()
}

has_header() { "${CXX:-g++}" -E -x c++ - <<<"#if !__has_include(<$1>)
#error
#endif"; }

has_python_headers() {
  test -f "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h"
}

has_gpu() { nvidia-smi --list-gpus >/dev/null 2>&1; }

# need_python NAME...: installs requirements/NAME.txt, unless it and the files that it names are unchanged.
need_python() {
  local name wanted
  for name; do
    wanted=$(cd "$root/requirements" && sed -n 's/^-r //p' "$name.txt" | xargs cat "$name.txt")
    [[ $wanted != "$(cat "$venv/$name.installed" 2>/dev/null)" ]] || continue
    say "installing into .venv: $(grep -o '^[a-z][a-z0-9_-]*' <<<"$wanted" | xargs)"
    local into=()
    case $name in
      cuda) into=(--upgrade --target "$venv/cuda") ;;
      newest) into=(--upgrade --target "$venv/newest") ;;
      stubs) into=(--upgrade --target "$venv/stubs" --python-version 3.11 --only-binary :all:) ;;
    esac
    # uv installs PyTorch in a tenth of pip's time. The build's own tools bring it.
    local install=("$venv/bin/uv" pip install --python "$venv/bin/python")
    [[ $name != build ]] || install=("$venv/bin/pip" install --disable-pip-version-check)
    "${install[@]}" -q "${into[@]}" -r "$root/requirements/$name.txt" >&2
    printf '%s\n' "$wanted" >"$venv/$name.installed"
  done
}

need_build_tools() {
  need_package g++ command -v "${CXX:-g++}"
  need_package ccache command -v ccache
  need_package python3-venv python3 -c 'import ensurepip'
  need_package python3-dev has_python_headers
  need_package ca-certificates test -e /etc/ssl/certs
  install_packages
  if ! "$venv/bin/python" -c '' 2>/dev/null || [[ ! -x $venv/bin/pip ]]; then
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' || die "softly needs Python 3.10 or later"
    say "making .venv"
    python3 -m venv --clear "$venv"
  fi
  export PATH=$venv/bin:$PATH
  need_python build
}

# The headers and the shader compiler of the Vulkan back end. install_packages installs them.
need_vulkan() {
  need_package libvulkan-dev has_header vulkan/vulkan_core.h
  need_package glslc command -v glslc
}

# lavapipe, which runs Vulkan on the CPU, and the validation layers.
need_vulkan_tests() {
  need_package mesa-vulkan-drivers compgen -G '/usr/share/vulkan/icd.d/lvp_icd*.json'
  need_package vulkan-validationlayers test -e /usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json
}

# Puts a recent enough nvcc on PATH, if the machine has one or it was installed here before.
find_nvcc() {
  local nvcc release
  for nvcc in "${CUDACXX:-}" "$(command -v nvcc)" /usr/local/cuda/bin/nvcc "$venv/cuda/nvidia/cu13/bin/nvcc"; do
    release=$("$nvcc" --version 2>/dev/null | sed -n 's/.*release \([0-9.]*\),.*/\1/p') || continue
    printf '12.8\n%s\n' "$release" | sort -VC || continue
    export CUDACXX=$nvcc PATH=$PATH:${nvcc%/*}
    return 0
  done
  return 1
}

need_nvcc() { find_nvcc || need_pinned_nvcc; }

need_pinned_nvcc() {
  need_python cuda
  # The packages lack two links that a toolkit has, and that nvcc and CMake look for.
  ln -sfn lib "$venv/cuda/nvidia/cu13/lib64"
  ln -sf libcudart.so.13 "$venv/cuda/nvidia/cu13/lib/libcudart.so"
  CUDACXX=$venv/cuda/nvidia/cu13/bin/nvcc
  find_nvcc || die "the CUDA compiler in .venv/cuda does not run"
}

# need_conda NAME PACKAGE...: installs from conda-forge what Debian lacks, into .venv/NAME.
need_conda() {
  local folder=$venv/$1
  [[ ${*:2} != "$(cat "$folder.installed" 2>/dev/null)" ]] || return 0
  command -v micromamba >/dev/null || die "please install micromamba, which fetches ${*:2} from conda-forge"
  say "installing into .venv: ${*:2}"
  rm -rf "$folder"
  micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "${@:2}" >&2
  echo "${*:2}" >"$folder.installed"
}

need_julia_and_zig() { need_conda bindings julia=1.12 zig=0.15; }
