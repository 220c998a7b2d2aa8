// What the planner knows of a GPU.
#pragma once

namespace softly::cuda {

constexpr int kWarp = 32;

struct Limits {
  int architecture;  // of the code that runs: 80 brings asynchronous copies, 90 bulk copies and clusters
  int shared_bytes;  // the most shared memory that a block may ask for
  int cluster_size;  // the most blocks in a cluster; 1 where there are none
};

constexpr Limits kTuring{75, 64 << 10, 1};
constexpr Limits kAmpere{86, 99 << 10, 1};
constexpr Limits kHopper{90, 227 << 10, 16};
constexpr Limits kDesktopBlackwell{120, 99 << 10, 8};

}  // namespace softly::cuda
