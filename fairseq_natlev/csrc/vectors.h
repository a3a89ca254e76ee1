// Vectors that the compiler maps to whatever instructions a CPU has.
#pragma once

#include <cstdint>

#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__)
#define FOR_EACH_CPU __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define FOR_EACH_CPU
#endif

// One register of AVX2. GCC would keep a wider vector in memory there, and compare it by element.
constexpr int kLanes = 8;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Integers = int32_t __attribute__((vector_size(4 * kLanes)));

// Turns x, which is at most 0, into exp(x). It stops at exp(-80), since smaller numbers are slow.
[[gnu::always_inline]] inline void exponentiate(Floats& x) {
  x = x > -80 ? x : Floats{} - 80;
  // exp(x) is 2^n exp(r), where r is small enough for a short series.
  const Integers n = __builtin_convertvector(x * 1.44269504f - 0.5f, Integers);
  const Floats r = x - __builtin_convertvector(n, Floats) * 0.69314718f;
  const Floats high = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720));
  const Floats series = 1 + r * (1 + r * (0.5f + r * (1.f / 6 + r * high)));
  x = series * reinterpret_cast<Floats>((n + 127) << 23);
}
