"""What each backend needs in order to compile, and a CMake project that looks for it as ggml's build will."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import attrs


@attrs.frozen
class Requirement:
    what: str
    remedy: str
    is_met: str = ""  # a condition of CMake's
    search: str = ""  # the commands that it needs first

    def __str__(self) -> str:
        return f"{self.what}: {self.remedy}"


_COMPILER = Requirement("a C++ compiler", "`apt install g++`, or name one in CXX")
_MAKE = Requirement("make", "`apt install make`, or choose another tool with CMAKE_GENERATOR")

# Layer settings are the newest part of Vulkan that ggml uses without asking whether it is there.
_VULKAN_HEADERS = """
set(CMAKE_REQUIRED_INCLUDES "${Vulkan_INCLUDE_DIR}")
check_cxx_source_compiles("#include <vulkan/vulkan_core.h>
#if !__has_include(<vulkan/vulkan.hpp>)
#error
#endif
int main() { return sizeof(VkLayerSettingEXT); }" has_headers)
"""
_ROCM = "install ROCm 6.1 or newer, and set ROCM_PATH unless it is in /opt/rocm"

REQUIREMENTS = {
    "vulkan": (
        Requirement(
            "the shader compiler glslc",
            "`apt install glslc`, or give -D Vulkan_GLSLC_EXECUTABLE=FILE",
            'EXISTS "${Vulkan_GLSLC_EXECUTABLE}"',
            "find_package(Vulkan QUIET COMPONENTS glslc)",
        ),
        Requirement(
            "the Vulkan loader, libvulkan.so",
            "`apt install libvulkan-dev`, or give -D Vulkan_LIBRARY=FILE",
            'EXISTS "${Vulkan_LIBRARY}"',
        ),
        Requirement(
            "Vulkan's headers, 1.3.272 or newer (Debian 12's are older)",
            "install the Vulkan SDK, or run `micromamba create -p DIR -c conda-forge libvulkan-headers` "
            "and give -D Vulkan_INCLUDE_DIR=DIR/include",
            "has_headers",
            _VULKAN_HEADERS,
        ),
        Requirement(
            "the SPIR-V headers",
            "`apt install spirv-headers`",
            "SPIRV-Headers_FOUND",
            "list(APPEND CMAKE_PREFIX_PATH $ENV{VULKAN_SDK})\nfind_package(SPIRV-Headers CONFIG QUIET)",
        ),
    ),
    "cuda": (
        Requirement(
            "the CUDA toolkit, with nvcc",
            "install it from NVIDIA, and put its bin folder on PATH",
            "CUDAToolkit_FOUND OR CMAKE_CUDA_COMPILER",
            "find_package(CUDAToolkit QUIET)",
        ),
        Requirement(
            "cuBLAS",
            "install the toolkit's libcublas-dev package",
            "TARGET CUDA::cublas OR NOT CUDAToolkit_FOUND",
        ),
    ),
    "hip": (
        Requirement(
            "hipcc",
            _ROCM,
            "hipcc OR CMAKE_HIP_COMPILER",
            "list(APPEND CMAKE_PREFIX_PATH $ENV{ROCM_PATH} /opt/rocm)\nfind_program(hipcc hipcc)",
        ),
        Requirement(
            "hipBLAS and rocBLAS",
            "install ROCm's hipblas-dev and rocblas-dev packages",
            "hipblas AND rocblas",
            "find_library(hipblas hipblas)\nfind_library(rocblas rocblas)",
        ),
    ),
    "sycl": (
        Requirement(
            "a SYCL compiler, such as icpx",
            "install Intel's oneAPI Base Toolkit, and run `source /opt/intel/oneapi/setvars.sh`",
            "has_sycl",
            "check_cxx_compiler_flag(-fsycl has_sycl)",
        ),
    ),
    "opencl": (
        Requirement(
            "OpenCL's headers and loader",
            "`apt install ocl-icd-opencl-dev`",
            "OpenCL_FOUND",
            "find_package(OpenCL QUIET)",
        ),
    ),
    "musa": (
        Requirement(
            "the MUSA toolkit",
            "install it from Moore Threads, and set MUSA_PATH unless it is in /usr/local/musa",
            'EXISTS "$ENV{MUSA_PATH}" OR EXISTS /opt/musa OR EXISTS /usr/local/musa',
        ),
    ),
    "cann": (
        Requirement(
            "the CANN toolkit",
            "install it from Huawei, and source its set_env.sh",
            "CANN_INSTALL_DIR OR DEFINED ENV{ASCEND_TOOLKIT_HOME}",
        ),
    ),
    "metal": (Requirement("macOS", "Metal exists only there; try vulkan", "APPLE"),),
}


def suiting_this_machine(name: str) -> list[str]:
    """CMake settings, which the user's own override."""
    if name == "cuda" and not shutil.which("nvidia-smi"):
        return ["GGML_NATIVE=OFF"]  # without a card to ask, ggml must compile for all the usual ones
    if name == "sycl" and "CXX" not in os.environ and shutil.which("icpx"):
        return ["CMAKE_C_COMPILER=icx", "CMAKE_CXX_COMPILER=icpx"]
    return []


def missing_basics(settings: Sequence[str]) -> list[Requirement]:
    """Those without which CMake cannot even look for the rest."""
    chosen = os.environ.keys() | {each.partition("=")[0].partition(":")[0] for each in settings}
    ways = {
        _COMPILER: ({"CXX", "CMAKE_CXX_COMPILER", "CMAKE_TOOLCHAIN_FILE"}, ("c++", "g++", "clang++")),
        _MAKE: ({"CMAKE_GENERATOR", "CMAKE_MAKE_PROGRAM"}, ("make", "gmake")),
    }
    return [
        each for each, (keys, tools) in ways.items() if not (keys & chosen or any(map(shutil.which, tools)))
    ]


def write_probe(name: str, folder: Path) -> None:
    """Configuring this project makes a file in it for each requirement that is not met."""
    lines = ["cmake_minimum_required(VERSION 3.19)", "project(probe C CXX)"]
    lines += ["include(CheckCXXCompilerFlag)", "include(CheckCXXSourceCompiles)"]
    for index, each in enumerate(REQUIREMENTS[name]):
        marker = f'"${{CMAKE_SOURCE_DIR}}/missing-{index}"'
        lines += [each.search, f"if(NOT ({each.is_met}))", f"file(TOUCH {marker})", "endif()"]
    folder.mkdir()
    (folder / "CMakeLists.txt").write_text("\n".join(lines))


def missing_after_probe(name: str, folder: Path) -> list[Requirement]:
    return [each for index, each in enumerate(REQUIREMENTS[name]) if (folder / f"missing-{index}").exists()]
