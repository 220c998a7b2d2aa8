// What the planner knows of a GPU.
#pragma once

namespace softly::cuda {

constexpr int kWarp = 32;

struct Limits {
  int architecture;  // of the code that runs: 80 brings cp.async, and 90 the TMA and clusters
  int shared_bytes;  // the most shared memory that a block may ask for
  int cluster_size;  // the most blocks in a cluster; 1 where there are none
};

/// A kernel and its largest block. The limits come from asking the driver about it.
struct Probe {
  const void* kernel;
  int threads;
};

/// All kernels are built alike, so any would serve. One of their files defines this.
Probe probe_kernel();

}  // namespace softly::cuda
