// IBM Model 2 with a diagonal prior (Dyer, Chahuneau and Smith 2013): forward, no NULL word,
// optimised tension, variational Bayes. The corpus passes through in blocks and is never held.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace natlev {

// One language's side of a block of sentences.
class Side {
 public:
  Side(const std::int32_t* tokens, std::int64_t token_count, const std::int32_t* lengths,
       std::int64_t sentences);
  std::int64_t size() const { return starts_.size() - 1; }
  std::int64_t start(std::int64_t sentence) const { return starts_[sentence]; }
  int length(std::int64_t sentence) const { return starts_[sentence + 1] - starts_[sentence]; }
  const std::int32_t* tokens(std::int64_t sentence) const { return tokens_ + starts_[sentence]; }

 private:
  const std::int32_t* tokens_;
  std::vector<std::int64_t> starts_;
};

// Call observe() on every block once. Then, for each iteration, expect() on every block and
// maximise(). Counts are fixed-point integers, so no result depends on the order of the threads.
class Aligner {
 public:
  explicit Aligner(int threads) : threads_(threads) {}
  void observe(const Side& source, const Side& target);
  void expect(const Side& source, const Side& target);
  void maximise();
  // For each target token, its source token's position; -1 if the source is empty.
  void link(const Side& source, const Side& target, std::int32_t* links) const;
  double tension() const { return tension_; }
  std::int64_t word_pairs() const;

 private:
  struct Cell {
    std::int32_t target = -1;  // -1 marks a free slot
    float probability = 1;
    std::atomic<std::int64_t> count{0};
  };
  // The target words met with one source word, as an open-addressing table.
  struct Row {
    mutable std::vector<Cell> cells;
    std::size_t used = 0;
    Cell& slot(std::int32_t target) const;
    void add(std::int32_t target);
  };

  Cell* find(std::int32_t source, std::int32_t target) const;
  template <typename Visit>
  void for_each_target_token(const Side& source, const Side& target, const Visit& visit) const;
  void fit_tension();

  int threads_;
  int iterations_ = 0;
  double tension_ = 4;
  std::vector<Row> rows_;
  std::map<std::pair<int, int>, std::int64_t> shapes_;  // (target, source) lengths -> sentences
  std::int64_t target_tokens_ = 0;
  std::atomic<std::int64_t> observed_distance_{0};
};

}  // namespace natlev
