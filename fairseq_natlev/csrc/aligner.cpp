#include "aligner.h"

#include <cmath>
#include <numeric>
#include <stdexcept>

#include "parallel.h"

namespace natlev {
namespace {

constexpr double kUnit = 1 << 28;  // one count; leaves room for 3e10 target tokens
constexpr double kDirichletPrior = 0.01;
constexpr double kUnseen = 1e-9;
constexpr float kSmallest = 1e-36f;

double digamma(double x) {
  double shift = 0;
  for (; x < 8; ++x) shift -= 1 / x;
  const double square = 1 / (x * x);
  return shift + std::log(x) - 0.5 / x - square * (1.0 / 12 - square * (1.0 / 120 - square / 252));
}

// How far a link lies from the diagonal. Positions count from 1.
double distance(int target, int targets, int source, int sources) {
  return std::abs(static_cast<double>(source) / sources - static_cast<double>(target) / targets);
}

// exp(-tension * distance) for every source position, as two geometric series.
void diagonal_prior(int target, int targets, double tension, std::vector<double>& prior) {
  const int sources = prior.size();
  const int left = static_cast<std::int64_t>(target) * sources / targets;
  const double ratio = std::exp(-tension / sources);
  double value = std::exp(-tension * distance(target, targets, left, sources));
  for (int source = left; source >= 1; --source, value *= ratio) prior[source - 1] = value;
  value = std::exp(-tension * distance(target, targets, left + 1, sources));
  for (int source = left + 1; source <= sources; ++source, value *= ratio) {
    prior[source - 1] = value;
  }
}

void require_parallel(const Side& source, const Side& target) {
  if (source.size() != target.size()) throw std::invalid_argument("sides of unequal size");
}

}  // namespace

Side::Side(const std::int32_t* tokens, std::int64_t token_count, const std::int32_t* lengths,
           std::int64_t sentences)
    : tokens_(tokens), starts_(sentences + 1, 0) {
  for (std::int64_t index = 0; index < sentences; ++index) {
    if (lengths[index] < 0) throw std::invalid_argument("negative sentence length");
    starts_[index + 1] = starts_[index] + lengths[index];
  }
  if (starts_.back() != token_count) throw std::invalid_argument("lengths do not match tokens");
  if (std::any_of(tokens, tokens + token_count, [](std::int32_t id) { return id < 0; })) {
    throw std::invalid_argument("negative token id");
  }
}

Aligner::Cell& Aligner::Row::slot(std::int32_t target) const {
  std::size_t index = (static_cast<std::uint64_t>(target) * 0x9E3779B97F4A7C15ull) >> 32;
  for (;; ++index) {
    Cell& cell = cells[index & (cells.size() - 1)];
    if (cell.target == target || cell.target < 0) return cell;
  }
}

void Aligner::Row::add(std::int32_t target) {
  if (3 * used >= 2 * cells.size()) {
    std::vector<Cell> old(std::max<std::size_t>(8, 2 * cells.size()));
    old.swap(cells);
    for (const Cell& cell : old) {
      if (cell.target >= 0) slot(cell.target).target = cell.target;
    }
  }
  Cell& cell = slot(target);
  used += cell.target < 0;
  cell.target = target;
}

Aligner::Cell* Aligner::find(std::int32_t source, std::int32_t target) const {
  if (static_cast<std::size_t>(source) >= rows_.size() || rows_[source].used == 0) return nullptr;
  Cell& cell = rows_[source].slot(target);
  return cell.target < 0 ? nullptr : &cell;
}

void Aligner::observe(const Side& source, const Side& target) {
  require_parallel(source, target);
  for (std::int64_t pair = 0; pair < source.size(); ++pair) {
    const int sources = source.length(pair), targets = target.length(pair);
    if (sources == 0 || targets == 0) continue;
    ++shapes_[{targets, sources}];
    target_tokens_ += targets;
    const std::size_t last = *std::max_element(source.tokens(pair), source.tokens(pair) + sources);
    if (last >= rows_.size()) rows_.resize(last + 1);
  }
  // Each thread owns the rows of some source words, so none needs a lock.
  const int owners = std::max(1, threads_);
  parallel_for(owners, owners, [&](std::int64_t owner, std::int64_t) {
    for (std::int64_t pair = 0; pair < source.size(); ++pair) {
      for (int i = 0; i < source.length(pair); ++i) {
        const std::int32_t word = source.tokens(pair)[i];
        if (word % owners != owner) continue;
        for (int j = 0; j < target.length(pair); ++j) rows_[word].add(target.tokens(pair)[j]);
      }
    }
  });
}

// Calls visit(pair, target position, weight of each link, cell of each link) on several threads.
template <typename Visit>
void Aligner::for_each_target_token(const Side& source, const Side& target,
                                    const Visit& visit) const {
  require_parallel(source, target);
  parallel_for(source.size(), threads_, [&](std::int64_t begin, std::int64_t end) {
    std::vector<double> weights;
    std::vector<Cell*> cells;
    for (std::int64_t pair = begin; pair < end; ++pair) {
      const int sources = source.length(pair), targets = target.length(pair);
      weights.resize(sources);
      cells.resize(sources);
      for (int j = 0; j < targets && sources > 0; ++j) {
        diagonal_prior(j + 1, targets, tension_, weights);
        for (int i = 0; i < sources; ++i) {
          cells[i] = find(source.tokens(pair)[i], target.tokens(pair)[j]);
          weights[i] *= cells[i] ? cells[i]->probability : kUnseen;
        }
        visit(pair, j, weights, cells);
      }
    }
  });
}

void Aligner::expect(const Side& source, const Side& target) {
  for_each_target_token(source, target, [&](auto pair, int j, auto& weights, auto& cells) {
    const int sources = weights.size(), targets = target.length(pair);
    const double scale = kUnit / std::accumulate(weights.begin(), weights.end(), 0.0);
    double total_distance = 0;
    for (int i = 0; i < sources; ++i) {
      const double share = weights[i] * scale;
      if (cells[i] && share >= 1) {
        cells[i]->count.fetch_add(static_cast<std::int64_t>(share), std::memory_order_relaxed);
      }
      // fast_align counts the target from 0 in this one place, which lowers the tension.
      total_distance += share * distance(j, targets, i + 1, sources);
    }
    observed_distance_.fetch_add(std::llround(total_distance), std::memory_order_relaxed);
  });
}

// Gradient steps that bring the prior's mean distance to the one that the links show.
void Aligner::fit_tension() {
  const double observed = observed_distance_ / kUnit;
  std::vector<double> prior;
  for (int step = 0; step < 8; ++step) {
    double expected = 0;
    for (const auto& [shape, sentences] : shapes_) {
      const auto [targets, sources] = shape;
      prior.resize(sources);
      for (int j = 1; j <= targets; ++j) {
        diagonal_prior(j, targets, tension_, prior);
        double weighted = 0;
        for (int i = 0; i < sources; ++i)
          weighted += prior[i] * distance(j, targets, i + 1, sources);
        expected += sentences * weighted / std::accumulate(prior.begin(), prior.end(), 0.0);
      }
    }
    tension_ = std::clamp(tension_ + 20 * (expected - observed) / target_tokens_, 0.1, 14.0);
  }
}

void Aligner::maximise() {
  // The first iteration's links only mirror the prior.
  if (iterations_++ > 0 && target_tokens_ > 0) fit_tension();
  observed_distance_ = 0;
  parallel_for(rows_.size(), threads_, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t word = begin; word < end; ++word) {
      Row& row = rows_[word];
      if (row.used == 0) continue;
      std::int64_t total = 0;
      for (const Cell& cell : row.cells) total += cell.count;
      const double normaliser = digamma(total / kUnit + kDirichletPrior * row.used);
      for (Cell& cell : row.cells) {
        if (cell.target < 0) continue;
        const double count = cell.count.exchange(0) / kUnit + kDirichletPrior;
        cell.probability = std::max<float>(kSmallest, std::exp(digamma(count) - normaliser));
      }
    }
  });
}

void Aligner::link(const Side& source, const Side& target, std::int32_t* links) const {
  std::fill_n(links, target.start(target.size()), -1);
  for_each_target_token(source, target, [&](auto pair, int j, auto& weights, auto&) {
    links[target.start(pair) + j] =
        std::max_element(weights.begin(), weights.end()) - weights.begin();
  });
}

std::int64_t Aligner::word_pairs() const {
  std::int64_t pairs = 0;
  for (const Row& row : rows_) pairs += row.used;
  return pairs;
}

}  // namespace natlev
