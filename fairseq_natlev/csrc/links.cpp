#include <numeric>

// Part of this unit, since the build compiles aligner.cpp for the oracle's module at the same time.
#include "aligner.cpp"
#include "search.h"

void natlev_align(int32_t pairs, const int32_t* source_lengths, const int32_t* sources,
                  const int32_t* target_lengths, const int32_t* targets, int32_t* links) {
  const auto side = [pairs](const int32_t* tokens, const int32_t* lengths) {
    return natlev::Side(tokens, std::accumulate(lengths, lengths + pairs, int64_t{0}), lengths,
                        pairs);
  };
  const natlev::Side source = side(sources, source_lengths), target = side(targets, target_lengths);
  natlev::Aligner aligner(1);
  aligner.observe(source, target);
  for (int update = 0; update < 4; ++update) {
    aligner.expect(source, target);
    aligner.maximise();
  }
  aligner.link(source, target, links);
}
