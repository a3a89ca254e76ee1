// Run under ASan and UBSan by `make sanitize`. It checks the CPU oracle against a plain dynamic
// programme, the CUDA kernel's code on an emulated warp against the CPU oracle, the aligner,
// and the choice of words against a plain sort, in buffers of exactly their size.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "aligner.h"
#include "attention.h"
#include "oracle.h"
#include "oracle_warp.h"
#include "search.h"

using namespace natlev;
using Tokens = std::vector<std::int64_t>;

namespace {

std::mt19937 generator(1);
int checks = 0;

void require(bool condition, const char* what) {
  ++checks;
  if (condition) return;
  std::printf("FAILED: %s\n", what);
  std::exit(1);
}

// 32 threads that meet at every collective operation, as a warp's lanes do.
struct Meeting {
  std::atomic<long> arrivals{0};
  Word values[2][kLanes] = {};
};

struct EmulatedWarp {
  Meeting& meeting;
  int own_lane;
  long round = 0;

  const Word* exchange(Word value) {
    Word* values = meeting.values[round++ % 2];
    values[own_lane] = value;
    ++meeting.arrivals;
    while (meeting.arrivals < round * kLanes) std::this_thread::yield();
    return values;
  }
  int lane() const { return own_lane; }
  unsigned ballot(bool vote) {
    const Word* votes = exchange(vote);
    unsigned bits = 0;
    for (int lane = 0; lane < kLanes; ++lane) bits |= votes[lane] << lane;
    return bits;
  }
  int count_bits(unsigned bits) const { return __builtin_popcount(bits); }
  Word from_left(Word value) { return exchange(value)[std::max(own_lane - 1, 0)]; }
  void sync() { exchange(0); }
};

void label_on_emulated_warp(const Batch& batch) {
  std::vector<Word> table(batch.hypothesis_width * words_for(batch.reference_width));
  Meeting meeting;
  std::vector<std::thread> lanes;
  for (int lane = 0; lane < kLanes; ++lane) {
    lanes.emplace_back([&, lane] {
      EmulatedWarp warp{meeting, lane};
      for (int index = 0; index < batch.size; ++index) label_pair(warp, batch, index, table.data());
    });
  }
  for (auto& lane : lanes) lane.join();
}

struct Labels {
  std::unique_ptr<bool[]> deleted, inserted;
  Tokens placeholders;
  Batch batch;

  Labels(const Tokens& hypothesis, const Tokens& reference)
      : deleted(new bool[hypothesis.size()]()),
        inserted(new bool[reference.size()]()),
        placeholders(hypothesis.size() - 1),
        batch{hypothesis.data(),      reference.data(),      deleted.get(),
              placeholders.data(),    inserted.get(),        1,
              int(hypothesis.size()), int(reference.size()), 1} {}

  Tokens flat() const {
    Tokens all = placeholders;
    all.insert(all.end(), deleted.get(), deleted.get() + batch.hypothesis_width);
    all.insert(all.end(), inserted.get(), inserted.get() + batch.reference_width);
    return all;
  }
  int cost() const {
    return std::count(deleted.get(), deleted.get() + batch.hypothesis_width, true) +
           std::count(inserted.get(), inserted.get() + batch.reference_width, true);
  }
};

Tokens sentence(int words, int vocabulary) {
  Tokens tokens{0};
  for (int word = 0; word < words; ++word) tokens.push_back(4 + generator() % vocabulary);
  tokens.push_back(2);
  return tokens;
}

int plain_cost(const Tokens& hypothesis, const Tokens& reference) {
  std::vector<int> common(reference.size() + 1);
  for (const auto token : hypothesis) {
    const std::vector<int> above = common;
    for (std::size_t j = 0; j < reference.size(); ++j) {
      common[j + 1] = token == reference[j] ? above[j] + 1 : std::max(above[j + 1], common[j]);
    }
  }
  return hypothesis.size() + reference.size() - 2 * common.back();
}

void check_pair(int rows, int columns, int vocabulary, bool on_warp) {
  Tokens hypothesis = sentence(rows, vocabulary), reference = sentence(columns, vocabulary);
  const int cost = plain_cost(hypothesis, reference);
  for (Tokens* side : {&hypothesis, &reference}) {
    side->resize(std::min<int>(kMaxLength, side->size() + generator() % 40), 1);
  }
  Labels cpu(hypothesis, reference), warp(hypothesis, reference);
  label_on_cpu(cpu.batch, 2);
  require(cpu.cost() == cost, "the CPU oracle makes the fewest edits");
  if (!on_warp) return;
  label_on_emulated_warp(warp.batch);
  require(warp.flat() == cpu.flat(), "the warp gives the CPU's labels");
}

void check_malformed_rows_get_no_edits() {
  const Tokens reference{0, 5, 6, 2};
  for (const Tokens& hypothesis : {Tokens{1, 1, 1}, {1, 0, 7, 2}, {0, 1, 7, 2}, {7, 8, 2}}) {
    Labels labels(hypothesis, reference);
    label_on_emulated_warp(labels.batch);
    require(labels.cost() == 0, "a malformed row gets no edits on a warp");
  }
}

std::vector<std::int32_t> align_shuffled_copies(int threads) {
  std::mt19937 random(2);
  std::vector<std::int32_t> source, target, source_lengths, target_lengths;
  for (int pair = 0; pair < 500; ++pair) {
    std::vector<std::int32_t> words(random() % 9);
    for (auto& word : words) word = random() % 60;
    source.insert(source.end(), words.begin(), words.end());
    source_lengths.push_back(words.size());
    std::shuffle(words.begin(), words.end(), random);
    words.resize(random() % 10, 99);
    target.insert(target.end(), words.begin(), words.end());
    target_lengths.push_back(words.size());
  }
  const Side sources(source.data(), source.size(), source_lengths.data(), 500);
  const Side targets(target.data(), target.size(), target_lengths.data(), 500);
  Aligner aligner(threads);
  aligner.observe(sources, targets);
  for (int iteration = 0; iteration < 4; ++iteration) {
    aligner.expect(sources, targets);
    aligner.maximise();
  }
  std::vector<std::int32_t> links(target.size()), unseen(source.size());
  aligner.link(sources, targets, links.data());
  aligner.link(targets, sources, unseen.data());  // words that it has no row for
  return links;
}

void check_best(int classes, int count) {
  std::vector<float> logits(classes), scores(count);
  std::vector<std::int32_t> best(count), sorted(classes);
  double total = 0;
  for (float& logit : logits) total += std::exp(logit = generator() % 20);  // with ties
  natlev_best(logits.data(), 1, classes, count, 0, INFINITY, nullptr, nullptr, best.data(),
              scores.data());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::stable_sort(sorted.begin(), sorted.end(),
                   [&](int a, int b) { return logits[a] > logits[b]; });
  require(std::equal(best.begin(), best.end(), sorted.begin()), "the best classes, in order");
  require(std::abs(scores[0] - logits[best[0]] + std::log(total)) < 1e-4, "a log-probability");
}

void check_shortlist(int positions) {
  const std::vector<std::uint8_t> frequent{1, 0, 0, 0};
  const std::vector<std::int32_t> translations{3, 2}, lengths{positions, 1}, source{1};
  const std::vector<float> table{0, 5, 1, 9}, states(positions, 1);
  const NatlevShortlist list{frequent.data(), translations.data(), 4, 1};
  std::vector<std::int32_t> best(positions);
  std::vector<float> scores(positions);
  const std::vector<std::int16_t> rounded{0, 10, 2, 18};
  const std::vector<std::int8_t> bytes{0, 1, 4, 3};
  const std::vector<float> row_steps{1, 5, 0.25f, 3};
  for (const NatlevOutput& output : {NatlevOutput{table.data(), nullptr, 1, 0},
                                     {rounded.data(), nullptr, 1, 0.5f},
                                     {bytes.data(), nullptr, 1, 0, row_steps.data()}}) {
    natlev_best_listed(&list, &output, 1, &lengths[0], &lengths[1], source.data(), states.data(), 1,
                       0, INFINITY, best.data(), scores.data());
    require(best == std::vector<std::int32_t>(positions, 2), "the best of the listed classes");
    require(std::abs(scores.back() + std::log(1 + std::exp(-1))) < 1e-4, "its log-probability");
  }
}

void check_screen(int classes) {
  std::vector<float> table(classes), rough(classes);
  std::iota(table.begin(), table.end(), 0.f);
  rough[classes - 2] = 2;  // the estimates are wrong about which of the last two is best
  rough[classes - 1] = 1;
  const NatlevOutput output{table.data(), nullptr, 1, 0};
  const float state = 1, first = 0;
  const std::int32_t guess = 1;
  std::int32_t best = 0;
  float score = 0, guess_score = 0;
  natlev_best_screened(&output, 1, classes, 2, 1, 0, rough.data(), &first, &state, &guess, &best,
                       &score, &guess_score);
  require(best == classes - 1, "the best of the screened classes");
  require(std::abs(score - guess_score - (classes - 2)) < 1e-2, "a guess's log-probability");
}

void check_search_with_empty_tables(bool has_buckets) {
  const std::vector<NatlevBucket> buckets(1);
  const std::vector<NatlevEntry> entries(2);
  const std::vector<std::uint32_t> letters{0, 'a', 0, 'b'}, starts{0, 0, 0, 0, 0, 2, 4};
  const std::vector<std::uint8_t> boundaries(6), required{0, 0, 0, 1};
  const NatlevTable table{entries.data(), 1};
  const NatlevSpelling spelling{letters.data(), starts.data()};
  const NatlevSearch search{has_buckets ? buckets.data() : nullptr,
                            1,
                            table,
                            table,
                            spelling,
                            spelling,
                            boundaries.data(),
                            0.3f,
                            9,
                            0,
                            8};
  const std::vector<std::int32_t> source{4}, tokens{5, 4, 5, 5, 4, 5, 5, 4}, lengths{4, 1};
  const std::vector<float> scores{0, -1, 0, -1, 0, -1, 0, -INFINITY};
  std::vector<std::int32_t> chosen(4);
  std::vector<float> chosen_scores(4);
  std::vector<std::uint8_t> kept(4);
  natlev_search(&search, 1, &lengths[0], &lengths[1], source.data(), 2, false, tokens.data(),
                scores.data(), required.data(), chosen.data(), chosen_scores.data(), kept.data());
  require(chosen == std::vector<std::int32_t>{4, 5, 4, 5}, "only the source's word is known");
  require(kept == std::vector<std::uint8_t>{1, 0, 1, 1}, "a slot with an unknown word is dropped");

  const NatlevSlots slots{source.data(), tokens.data(), scores.data(), 1, 4, 2, true};
  const std::vector<std::int32_t> text{5, 5, 4, 5, 4, 4};
  for (int length = 0; length <= 6; ++length) {
    for (int most = 1; most <= 4; ++most) {
      const int count = natlev_resume(&search, &slots, text.data(), length, most, chosen.data(),
                                      chosen_scores.data());
      require(count <= most && (count || most == 1), "a draft goes on, and is not too long");
    }
  }
}

// Where all the values are 1, any mixture is 1, and no query or key can change it.
void check_attention(int length, int head_width) {
  const int heads = 2;
  const std::int64_t width = heads * head_width;
  std::vector<float> queries(length * width);
  std::normal_distribution<float> normal;
  for (float& number : queries) number = normal(generator);
  std::vector<float> ones(queries.size(), 1.0f);
  std::vector<std::vector<float>> outputs(4, std::vector<float>(queries.size()));
  const auto rows = [&](std::vector<float>& matrix) { return Rows{matrix.data(), width}; };
  const Span span{0, length, 0, length};
  const Attention attention{
      &span, 1, heads, head_width, Mask::kEarlier, false, rows(queries), rows(queries), rows(ones)};
  attend(attention, rows(outputs[0]), 2);
  attend_backward(attention, rows(ones), rows(outputs[1]), rows(outputs[2]), rows(outputs[3]), 2);
  for (const float mixed : outputs[0]) require(std::abs(mixed - 1) < 1e-4, "weights sum to 1");
  for (const float slope : outputs[1]) require(std::abs(slope) < 1e-3, "queries get no gradient");
}

}  // namespace

int main() {
  for (const int length : {1, 15, 16, 17, 70}) {
    for (const int head_width : {3, 16, 139}) check_attention(length, head_width);
  }
  for (const int classes : {1, 8, 15, 16, 17, 100, 4053}) {
    for (const int count : {1, 8}) check_best(classes, std::min(count, classes));
  }
  for (const int positions : {1, 16, 17, 65}) check_shortlist(positions);
  for (const int classes : {4, 1024, 3000}) check_screen(classes);
  for (const bool has_buckets : {false, true}) check_search_with_empty_tables(has_buckets);
  const int lengths[] = {0, 1, 30, 31, 63, 64, 65, 127, 128, 129, 300};
  for (const int rows : lengths) {
    for (const int columns : lengths) {
      for (const int vocabulary : {1, 4, 5000}) {
        check_pair(rows, columns, vocabulary, vocabulary == 4 && rows % 2 == 1 && rows < 100);
      }
    }
  }
  check_pair(0, 5, 4, true);
  check_pair(200, 300, 200, true);  // rare matches, so carries run across lanes
  check_pair(40, kMaxLength - 2, 900, true);
  check_pair(kMaxLength - 2, kMaxLength - 2, 50, false);
  check_malformed_rows_get_no_edits();
  require(align_shuffled_copies(1) == align_shuffled_copies(5), "links ignore the thread count");
  std::printf("%d native checks hold\n", checks);
}
