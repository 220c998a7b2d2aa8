// Which GPUs the CUDA back end says that a build can run on. These need no GPU.
#include <gtest/gtest.h>
#include <softly/error.hpp>

#include <vector>

#include "cuda/runtime/devices.hpp"

namespace softly::test {
namespace {

using cuda::Image;
using enum Image::Kind;

/// The description, or the error's message.
std::string describe(const std::vector<int>& architectures, const std::vector<Image>& images,
                     bool driver_compiles_ptx = true) {
  std::vector<cuda::DeviceFacts> devices;
  devices.reserve(architectures.size());
  for (const int architecture : architectures) devices.push_back({"GPU", architecture, 4, 8 << 20});
  try {
    return cuda::describe_devices(devices, images, driver_compiles_ptx);
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), SOFTLY_UNAVAILABLE);
    return error.what();
  }
}

/// Those of some GPUs that run an image.
std::vector<int> runners(const Image& image) {
  std::vector<int> found;
  for (const int architecture : {75, 80, 86, 89, 90, 100, 103, 120}) {
    if (describe({architecture}, {image}).starts_with("GPU")) found.push_back(architecture);
  }
  return found;
}

TEST(CudaDevices, MachineCodeRunsOnItsGenerationAndPtxOnAllLaterGpus) {
  EXPECT_EQ(runners({elf, 86, ""}), (std::vector{86, 89}));
  EXPECT_EQ(runners({ptx, 89, ""}), (std::vector{89, 90, 100, 103, 120}));
}

TEST(CudaDevices, CodeForOneArchitectureOrFamilyRunsOnlyThere) {
  for (const Image::Kind kind : {elf, ptx}) {
    EXPECT_EQ(runners({kind, 100, "a"}), std::vector<int>{100});
    EXPECT_EQ(runners({kind, 100, "f"}), (std::vector{100, 103}));
  }
}

TEST(CudaDevices, ABuildThatNoDeviceRunsIsUnavailableAndSaysWhy) {
  EXPECT_EQ(describe({86}, {{elf, 90, ""}, {ptx, 90, ""}}),
            "the cuda back end is unavailable: GPU (device 0, sm_86, 4 multiprocessors, 8 MiB): "
            "this build has no code for it (rebuild with 86 in CMAKE_CUDA_ARCHITECTURES)");
}

TEST(CudaDevices, AnOldDriverRunsMachineCodeButNotPtx) {
  const std::vector<Image> images{{elf, 80, ""}, {ptx, 80, ""}};
  EXPECT_TRUE(describe({80}, images, false).starts_with("GPU"));
  EXPECT_EQ(describe({90}, images, false),
            "the cuda back end is unavailable: GPU (device 0, sm_90, 4 multiprocessors, 8 MiB): "
            "the driver is too old to compile this build's PTX for it");
}

TEST(CudaDevices, OneDeviceThatRunsTheBuildIsEnoughAndTheOthersAreMarked) {
  EXPECT_EQ(describe({75, 90}, {{elf, 90, ""}}),
            "GPU (device 0, sm_75, 4 multiprocessors, 8 MiB): "
            "this build has no code for it (rebuild with 75 in CMAKE_CUDA_ARCHITECTURES)\n"
            "GPU (device 1, sm_90, 4 multiprocessors, 8 MiB)");
}

}  // namespace
}  // namespace softly::test
