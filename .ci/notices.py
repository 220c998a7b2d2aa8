"""Gathers the licence of everything that a release bundles, from the packages that it was built with.

usage: notices.py FOLDER TOOLCHAIN CUDA_PACKAGES
"""

import shutil
import sys
from pathlib import Path

import nanobind

folder, toolchain, cuda = map(Path, sys.argv[1:])
binding, common = Path(nanobind.__file__).parent, Path("/usr/share/common-licenses")


def only(root: Path, pattern: str) -> Path:
    [found] = root.glob(pattern)
    return found


def heading(header: Path) -> str:
    """A header's first comment."""
    text = header.read_text()
    return text[text.index("/*") : text.index("*/") + 2] + "\n\n"


cccl = cuda / "nvidia/cu13/include/cccl"
apache = (common / "Apache-2.0").read_text()
notices = {
    "nanobind": only(binding.parent, "nanobind-*/licenses/LICENSE").read_text(),
    "robin-map": heading(binding / "ext/robin_map/include/tsl/robin_map.h"),
    "cuda-runtime": only(cuda, "nvidia_cuda_runtime-*/licenses/License.txt").read_text(),
    "cub": heading(cccl / "cub/device/device_radix_sort.cuh"),
    "libcudacxx": (cccl / "cuda/ptx").read_text().partition("#ifndef")[0] + apache,
    "vulkan-headers": heading(toolchain / "include/vulkan/vulkan_core.h") + apache,
    "libgomp-libstdc++-libgcc": (toolchain / "share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION").read_text()
    + (common / "GPL-3").read_text(),
}
shutil.rmtree(folder, ignore_errors=True)
folder.mkdir(parents=True)
for name, text in notices.items():
    (folder / f"{name}.txt").write_text(text)
