#pragma once

#include <algorithm>
#include <cstdint>
#include <future>
#include <vector>

namespace natlev {

// Calls work(begin, end) on contiguous shares of [0, count). A worker's exception reaches the
// caller.
template <typename Work>
void parallel_for(std::int64_t count, std::int64_t threads, const Work& work) {
  threads = std::max<std::int64_t>(1, std::min(threads, count));
  std::vector<std::future<void>> others;
  for (std::int64_t share = 1; share < threads; ++share) {
    others.push_back(std::async(std::launch::async, [=, &work] {
      work(count * share / threads, count * (share + 1) / threads);
    }));
  }
  work(0, count / threads);
  for (auto& other : others) other.get();
}

}  // namespace natlev
