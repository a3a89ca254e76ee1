#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "oracle.h"
#include "oracle_warp.h"

namespace natlev {
namespace {

constexpr int kWarpsPerBlock = 4;
constexpr unsigned kAllLanes = 0xffffffffu;

struct HardwareWarp {
  __device__ int lane() const { return threadIdx.x % kLanes; }
  __device__ unsigned ballot(bool vote) const { return __ballot_sync(kAllLanes, vote); }
  __device__ int count_bits(unsigned bits) const { return __popc(bits); }
  __device__ Word from_left(Word carry) const {
    return __shfl_up_sync(kAllLanes, static_cast<unsigned>(carry), 1);
  }
  __device__ void sync() const { __syncwarp(kAllLanes); }
};

__global__ void label_pairs(Batch batch, Word* tables, int slots) {
  const int slot = blockIdx.x * kWarpsPerBlock + threadIdx.x / kLanes;
  if (slot >= slots) return;  // whole warps leave together
  Word* table =
      tables + std::int64_t{slot} * batch.hypothesis_width * words_for(batch.reference_width);
  HardwareWarp warp;
  for (std::int64_t index = slot; index < batch.size; index += slots) {
    label_pair(warp, batch, index, table);
  }
}

void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA oracle: ") + cudaGetErrorString(status));
  }
}

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) {
    check(cudaGetDevice(&previous_));
    check(cudaSetDevice(device));
  }
  ~DeviceGuard() { cudaSetDevice(previous_); }

 private:
  int previous_ = 0;
};

}  // namespace

void label_on_cuda(const Batch& batch, Word* tables, int slots, int device, void* stream) {
  const DeviceGuard guard(device);
  const int blocks = (slots + kWarpsPerBlock - 1) / kWarpsPerBlock;
  label_pairs<<<blocks, kWarpsPerBlock * kLanes, 0, static_cast<cudaStream_t>(stream)>>>(
      batch, tables, slots);
  check(cudaGetLastError());
}

}  // namespace natlev
