// Wraps the hardware that only newer GPUs have: cp.async from sm_80, and from sm_90 the bulk copies of the
// Tensor Memory Accelerator (TMA), mbarriers, and clusters with distributed shared memory (DSMEM). The
// planner asks for each only where it exists, so on older architectures the sm_90 functions compile to
// nothing.
#pragma once

#include <cuda_pipeline_primitives.h>
#include <cuda/ptx>

#include "cuda/rows/lanes.cuh"

#if __CUDA_ARCH__ >= 900
#define SOFTLY_SINCE_HOPPER(...) __VA_ARGS__
#else
#define SOFTLY_SINCE_HOPPER(...)
#endif

namespace softly::cuda {

namespace ptx = ::cuda::ptx;

/// The block's dynamic shared memory, from byte `offset`.
template <class T = char>
SOFTLY_DEVICE T* shared_memory(int offset = 0) {
  extern __shared__ __align__(128) char bytes[];
  return reinterpret_cast<T*>(bytes + offset);
}

/// How PTX addresses a place in the block's own shared memory.
SOFTLY_DEVICE uint32_t shared_address(const void* place) { return uint32_t(__cvta_generic_to_shared(place)); }

/// Starts a cp.async of 16 aligned bytes from global to shared memory.
SOFTLY_DEVICE void start_copy(void* to, const void* from) { __pipeline_memcpy_async(to, from, 16); }

/// Asks the L2 cache for a line of global memory.
SOFTLY_DEVICE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// Waits for the copies that this thread has begun with start_copy().
SOFTLY_DEVICE void await_copies() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
}

/// Copies that one thread starts and the TMA carries out. Addresses and sizes are multiples of 16 bytes.
namespace bulk {

/// An mbarrier that counts the bytes of the block's own bulk loads. await() returns once seal() has been
/// called and all the bytes announced by expect() have arrived.
struct Mbarrier {
  uint64_t* state;

  /// One thread calls this. Others may use the barrier once they have synchronised with that thread.
  SOFTLY_DEVICE void set_up() const {
    SOFTLY_SINCE_HOPPER(ptx::mbarrier_init(state, 1);
                        ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);)
  }

  SOFTLY_DEVICE void expect([[maybe_unused]] uint32_t bytes) const {
    SOFTLY_SINCE_HOPPER(
        asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(shared_address(state)),
                     "r"(bytes) : "memory");)
  }

  /// One thread calls this, after every expect().
  SOFTLY_DEVICE void seal() const { SOFTLY_SINCE_HOPPER(ptx::mbarrier_arrive(state);) }

  SOFTLY_DEVICE void await() const { SOFTLY_SINCE_HOPPER(while (!ptx::mbarrier_try_wait_parity(state, 0)){}) }
};

/// The destination is shared::cta, since on sm_120 shared::cluster compiles to a call into the driver. CUDA
/// 12.8 has this instruction, but its cuda::ptx does not.
SOFTLY_DEVICE void load([[maybe_unused]] void* shared, [[maybe_unused]] const void* global, uint32_t bytes,
                        Mbarrier barrier) {
  barrier.expect(bytes);
  SOFTLY_SINCE_HOPPER(
      asm volatile(
          "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
              shared_address(shared)),
          "l"(__cvta_generic_to_global(global)), "r"(bytes), "r"(shared_address(barrier.state)) : "memory");)
}

/// Lets the TMA see what this thread has written to shared memory, with a fence of the async proxy.
SOFTLY_DEVICE void publish() { SOFTLY_SINCE_HOPPER(ptx::fence_proxy_async(ptx::space_shared);) }

SOFTLY_DEVICE void store([[maybe_unused]] void* global, [[maybe_unused]] const void* shared,
                         [[maybe_unused]] uint32_t bytes) {
  SOFTLY_SINCE_HOPPER(ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, global, shared, bytes);)
}

/// Waits until this thread's stores no longer need their shared memory.
SOFTLY_DEVICE void await_stores() {
  SOFTLY_SINCE_HOPPER(ptx::cp_async_bulk_commit_group(); ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>{});)
}

}  // namespace bulk

/// How the blocks of a cluster synchronise, and reach each other's shared memory (DSMEM). The arrive
/// functions and wait() are the two halves of the cluster's hardware barrier, so every thread calls them
/// alternately.
namespace cluster {

/// An mbarrier that counts the bytes that other blocks send(). PTX releases those at the cluster's scope, so
/// every operation here has that scope too. Once all the bytes have arrived, it is ready for another use.
struct Mbarrier {
  uint64_t* state;

  SOFTLY_DEVICE void set_up() const { bulk::Mbarrier{state}.set_up(); }

  /// One thread calls this once for each use. It is relaxed, since a release would cost a fence of the whole
  /// GPU.
  SOFTLY_DEVICE void expect([[maybe_unused]] uint32_t bytes) const {
    SOFTLY_SINCE_HOPPER(
        asm volatile("mbarrier.arrive.expect_tx.relaxed.cluster.shared::cta.b64 _, [%0], %1;" ::"r"(
                         shared_address(state)),
                     "r"(bytes) : "memory");)
  }

  /// Waits for the bytes of one use of the mbarrier. Uses count from 0.
  SOFTLY_DEVICE void await([[maybe_unused]] unsigned use = 0) const {
    SOFTLY_SINCE_HOPPER(
        while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, state, use % 2)){})
  }
};

/// A relaxed arrival. It tells the others only that this block has started, and has set up its mbarriers.
SOFTLY_DEVICE void arrive_started() { SOFTLY_SINCE_HOPPER(__cluster_barrier_arrive_relaxed();) }

/// Tells the others that this thread no longer reads their shared memory. A relaxed arrival does not wait for
/// those reads, so a __syncthreads() must come before it.
SOFTLY_DEVICE void arrive_done() { arrive_started(); }

/// An arrival that releases this thread's writes to the cluster.
SOFTLY_DEVICE void arrive() { SOFTLY_SINCE_HOPPER(__cluster_barrier_arrive();) }

SOFTLY_DEVICE void wait() { SOFTLY_SINCE_HOPPER(__cluster_barrier_wait();) }

/// The same place in the shared memory of block `rank`.
template <class T>
SOFTLY_DEVICE T* in_block([[maybe_unused]] int rank, T* address) {
  SOFTLY_SINCE_HOPPER(address = static_cast<T*>(__cluster_map_shared_rank(address, rank));)
  return address;
}

/// Writes `value` to `*to` in block `rank` with st.async, and counts its bytes on that block's `barrier`.
template <class T>
SOFTLY_DEVICE void send([[maybe_unused]] int rank, [[maybe_unused]] T* to, [[maybe_unused]] const T& value,
                        [[maybe_unused]] Mbarrier barrier) {
  using Word = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  [[maybe_unused]] constexpr int kWords = sizeof(T) / sizeof(Word);  // NOLINT(bugprone-sizeof-expression)
  SOFTLY_SINCE_HOPPER(unrolled<kWords>([&](int i) {
                        ptx::st_async(reinterpret_cast<Word*>(in_block(rank, to)) + i,
                                      bit_cast<Values<Word, kWords>>(value)[i],
                                      in_block(rank, barrier.state));
                      });)
}

SOFTLY_DEVICE void send([[maybe_unused]] int rank, [[maybe_unused]] Pack<uint32_t, 4>* to,
                        [[maybe_unused]] const Pack<uint32_t, 4>& value, [[maybe_unused]] Mbarrier barrier) {
  SOFTLY_SINCE_HOPPER(ptx::st_async(in_block(rank, to)->word, value.word, in_block(rank, barrier.state));)
}

}  // namespace cluster

/// Programmatic dependent launch (PDL), by which one of softly's kernels starts while the one before it runs.
namespace overlap {

/// A later kernel whose Grid `overlaps` may start once each block has called this, or has ended.
SOFTLY_DEVICE void admit_later() { SOFTLY_SINCE_HOPPER(asm volatile("griddepcontrol.launch_dependents;");) }

/// Waits until the earlier kernel has ended, and its writes can be seen. One thread at least must call it, or
/// this kernel might end first.
SOFTLY_DEVICE void await_earlier() {
  SOFTLY_SINCE_HOPPER(asm volatile("griddepcontrol.wait;" :: : "memory");)
}

}  // namespace overlap
}  // namespace softly::cuda
