// Kernels that use everything in async.cuh between them. They are never run: async.cmake reads their code.
#include "cuda/rows/async.cuh"

namespace softly::cuda {

__global__ void thread_copy(const char* from) {
  prefetch(from);
  start_copy(shared_memory(), from);
  await_copies();
}

__global__ void bulk_copy(char* to, const char* from, int offset, uint32_t bytes) {
  const bulk::Mbarrier loaded{shared_memory<uint64_t>()};
  loaded.set_up();
  bulk::load(shared_memory(offset), from, bytes, loaded);
  loaded.seal();
  loaded.await();
  bulk::publish();
  bulk::store(to, shared_memory(offset), bytes);
  bulk::await_stores();
}

template <class T>
__global__ void cluster_send(T* value, int rank) {
  const cluster::Mbarrier received{shared_memory<uint64_t>()};
  received.set_up();
  received.expect(sizeof(T));
  cluster::arrive_started();
  cluster::wait();
  cluster::send(rank, shared_memory<T>(16), *value, received);
  received.await();
  *value = *shared_memory<T>(16);
}
template __global__ void cluster_send(float*, int);
template __global__ void cluster_send(uint64_t*, int);
template __global__ void cluster_send(Pack<uint32_t, 4>*, int);

__global__ void cluster_read(float* value, int rank) {
  cluster::arrive();
  cluster::wait();
  *value = *cluster::in_block(rank, shared_memory<float>());
  __syncthreads();
  cluster::arrive_done();
  cluster::wait();
}

}  // namespace softly::cuda
