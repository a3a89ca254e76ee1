// The most 8-bit multiplications that one core with AVX-512 VNNI does, in billions a second.
// g++ -O2 -mavx512vnni benchmarks/int8_peak.cpp -o peak && ./peak
#include <immintrin.h>

#include <chrono>
#include <cstdio>

int main() {
  constexpr long kRounds = 300'000'000, kSums = 12, kInOneInstruction = 64;
  const __m512i ones = _mm512_set1_epi8(1);
  __m512i sums[kSums] = {};
  const auto start = std::chrono::steady_clock::now();
  for (long round = 0; round < kRounds; ++round) {
    // The sums do not wait for each other, and the compiler may not merge them.
#pragma GCC unroll 12
    for (__m512i& sum : sums) asm volatile("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(ones));
  }
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  std::printf("%.0f\n", kRounds * kSums * kInOneInstruction / taken.count() / 1e9);
}
