"""Skips or fails the tests that need a GPU, and makes property tests repeat themselves exactly."""

import functools
import os

import hypothesis
import pytest

import softly
from support import missing_gpu

# JAX must leave the GPU's memory to the other frameworks, and have four CPU devices to shard over.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# The layers load only as softly opens its Vulkan device, which is once, in whichever test comes first.
os.environ["VK_INSTANCE_LAYERS"] = "VK_LAYER_KHRONOS_validation"
os.environ["VK_LAYER_ENABLES"] = "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"

hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("repeatable")

describe = functools.cache(softly._backends.describe)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not describe("cuda")[0]:
        missing_gpu(describe("cuda")[1])
    if item.get_closest_marker("vulkan") and not describe("vulkan")[0]:
        pytest.skip(describe("vulkan")[1])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture
def set_jax_x64():
    """JAX's own context manager for this has moved between releases."""
    config = pytest.importorskip("jax").config
    before = config.jax_enable_x64
    yield functools.partial(config.update, "jax_enable_x64")
    config.update("jax_enable_x64", before)


@pytest.fixture
def torch_has_the_gpu(request):
    if request.node.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        missing_gpu("this build of PyTorch cannot use the GPU")


@pytest.fixture
def jax_device(backend):
    """It is also JAX's default device during the test."""
    jax = pytest.importorskip("jax")
    try:
        found = jax.devices(backend)[-1]
    except RuntimeError:
        missing_gpu("this build of JAX cannot use the GPU")
    with jax.default_device(found):
        yield found


@pytest.fixture
def x64(set_jax_x64):
    set_jax_x64(True)
