// The AVX2 pieces that the kernels share.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

namespace natlev {

using Vector = __m256;
constexpr int kPanel = 16;    // two vectors
constexpr int kTileRows = 6;  // 12 sums, 2 weights and an input fill 15 of the 16 registers

inline Vector load(const float* values) { return _mm256_loadu_ps(values); }
inline void store(float* values, Vector vector) { _mm256_storeu_ps(values, vector); }
inline Vector repeat(float value) { return _mm256_set1_ps(value); }
inline int round_up(int count, int step) { return (count + step - 1) / step * step; }

template <typename Combine>
inline float reduce(Vector v, Combine combine) {
  v = combine(v, _mm256_permute2f128_ps(v, v, 1));
  v = combine(v, _mm256_permute_ps(v, 0x4E));
  return combine(v, _mm256_permute_ps(v, 0xB1))[0];
}
inline float sum_of(Vector v) {
  return reduce(v, [](Vector a, Vector b) { return a + b; });
}
inline float max_of(Vector v) {
  return reduce(v, [](Vector a, Vector b) { return _mm256_max_ps(a, b); });
}

inline __m256i first_lanes(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// The `count` values at `values`, at most 8 of them, followed by `filler`.
inline Vector load_some(const float* values, int count, float filler) {
  if (count >= 8) return load(values);
  const __m256i mask = first_lanes(count);
  return _mm256_blendv_ps(repeat(filler), _mm256_maskload_ps(values, mask), Vector(mask));
}

inline void store_some(float* values, int count, Vector vector) {
  if (count >= 8) return store(values, vector);
  _mm256_maskstore_ps(values, first_lanes(count), vector);
}

// e^x for x <= 0, as 2^n e^r with e^r from its series. Zero below -64, so nothing is denormal.
inline Vector exp_of(Vector x) {
  const Vector counts = _mm256_cmp_ps(x, repeat(-64), _CMP_GT_OQ);
  x = _mm256_max_ps(x, repeat(-64));
  const Vector n = _mm256_round_ps(x * 1.44269504f, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  const Vector r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two exact parts
  Vector series = repeat(1.f / 720);
  for (const float term : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) {
    series = _mm256_fmadd_ps(series, r, repeat(term));
  }
  const __m256i power = _mm256_add_epi32(_mm256_cvtps_epi32(n), _mm256_set1_epi32(127));
  return _mm256_and_ps(series * Vector(_mm256_slli_epi32(power, 23)), counts);
}

// Memory that is needed next, fetched a few bytes at a time while a tile multiplies.
struct Ahead {
  std::uintptr_t address;
  int step;

  void fetch() {
    _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T1);
    address += step;
  }
};

struct NothingAhead {
  void fetch() {}
};

// Calls finish(row, low, high) with each row of A [Rows, depth] times B [depth, 16].
template <int Rows, typename Finish, typename Next = NothingAhead>
inline void multiply_tile(const float* a, std::int64_t a_stride, const float* b,
                          std::int64_t b_stride, int depth, const Finish& finish, Next next = {}) {
  Vector low[Rows] = {}, high[Rows] = {};
#pragma GCC unroll 4
  for (int k = 0; k < depth; ++k, b += b_stride) {
    next.fetch();
    const Vector b_low = load(b), b_high = load(b + 8);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Vector factor = _mm256_broadcast_ss(a + row * a_stride + k);
      low[row] = _mm256_fmadd_ps(factor, b_low, low[row]);
      high[row] = _mm256_fmadd_ps(factor, b_high, high[row]);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) finish(row, low[row], high[row]);
}

// Covers the rows with calls of tile(first, size), where size is a compile-time constant. The
// tiles are about equal, because one of a row or two would wait on its own sums.
template <int Largest, typename Tile>
inline void for_each_tile(int rows, const Tile& tile) {
  for (int first = 0, tiles = (rows + Largest - 1) / Largest; tiles > 0; --tiles) {
    const int size = rows - first >= tiles * Largest ? Largest : (rows - first) / tiles;
    const auto run = [&](auto constant) {
      if constexpr (constant() <= Largest) {
        if (size == constant()) tile(first, constant);
      }
    };
    run(std::integral_constant<int, 6>());
    run(std::integral_constant<int, 5>());
    run(std::integral_constant<int, 4>());
    run(std::integral_constant<int, 3>());
    run(std::integral_constant<int, 2>());
    run(std::integral_constant<int, 1>());
    first += size;
  }
}

// Calls work(index) for [0, count), on torch's OpenMP threads if there is enough to share.
template <typename Work>
inline void share_out(std::int64_t count, int threads, const Work& work) {
  if (threads <= 1 || count <= 1) {
    for (std::int64_t index = 0; index < count; ++index) work(index);
    return;
  }
#pragma omp parallel for num_threads(threads) schedule(static)
  for (std::int64_t index = 0; index < count; ++index) work(index);
}

}  // namespace natlev
