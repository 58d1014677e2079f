#include "core/model/device_choice.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>
#include <ranges>

#include "base/amounts.hpp"
#include "base/text.hpp"

namespace berth::core {
namespace {

/// Up to this many candidates every set is tried: at most 12,870. Above, sets are grown greedily.
constexpr std::size_t kMaxExactCandidates = 16;
constexpr std::size_t kMaxSeeds = 64;

using Words = std::vector<std::string>;
using Positions = std::vector<std::size_t>;
using Costs = std::vector<std::vector<int>>;

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

/// The runs of letters and of digits: "A100-80GB" gives a, 100, 80, g.
Words pieces_of(std::string_view text) {
  Words pieces;
  char previous = ' ';
  for (const char c : to_lower(text)) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0) {
      previous = ' ';
      continue;
    }
    if (previous == ' ' || is_digit(previous) != is_digit(c)) pieces.emplace_back();
    pieces.back() += previous = c;
  }
  for (auto& piece : pieces) {
    if (piece == "gb" || piece == "gib") piece.resize(1);
  }
  return pieces;
}

std::vector<std::string_view> split_at(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const auto end = std::min(text.find_first_of(separators), text.size());
    if (!pieces_of(text.substr(0, end)).empty()) parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

bool is_lone_letter(const std::string& piece) {
  return piece.size() == 1 && !is_digit(piece[0]);
}

/// Each word as its pieces. "A 100" is one word.
std::vector<Words> words_of(std::string_view wanted) {
  std::vector<Words> words;
  for (const auto word : split_at(wanted, " \t\u00a0-_")) {
    const Words pieces = pieces_of(word);
    const bool continues = !words.empty() && words.back().size() == 1 &&
                           is_lone_letter(words.back()[0]) && is_digit(pieces[0][0]);
    if (!continues) words.emplace_back();
    words.back().insert(words.back().end(), pieces.begin(), pieces.end());
  }
  return words;
}

/// The letter before a number is a part of it: an RTX A4000 is no RTX 4000.
bool has_word(const Words& model, const Words& word) {
  for (auto from = model.begin();; ++from) {
    from = std::search(from, model.end(), word.begin(), word.end());
    if (from == model.end()) return false;
    const auto before = from - model.begin();
    const bool in_series =
        before > 0 && is_lone_letter(from[-1]) && (before == 1 || !is_digit(from[-2][0]));
    if (!is_digit(word[0][0]) || !in_series) return true;
  }
}

/// Drivers and clouds add and drop these at will, as in "nvidia-tesla-a100".
bool is_brand(const Words& word) {
  constexpr std::array<std::string_view, 9> kBrands{
      "nvidia", "tesla", "geforce", "amd", "instinct", "xilinx", "alveo", "intel", "altera"};
  return word.size() == 1 && std::ranges::count(kBrands, word[0]) > 0;
}

bool matches_one(std::string_view wanted, const Words& model) {
  const std::string lower = to_lower(wanted);
  if (std::ranges::count(model, "mig") > 0 && lower.find("mig") == std::string::npos &&
      lower.find("g.") == std::string::npos)
    return false;
  auto words = words_of(wanted);
  if (!std::ranges::all_of(words, is_brand)) std::erase_if(words, is_brand);
  return std::ranges::all_of(words, [&](const Words& word) { return has_word(model, word); });
}

int bitstream_rank(const pb::Device& device, const pb::DeviceRequest& request) {
  if (!device.programmable()) return 1;
  if (holds_bitstream(device, request)) return 0;
  return attribute_of(device, kBitstreamAttribute).empty() ? 1 : 2;
}

/// Finds the set of `count` positions with the least sum of costs between its pairs; of equal
/// ones, the first.
class SetSearch {
 public:
  SetSearch(Costs costs, std::size_t count) : costs_(std::move(costs)), count_(count) {}

  Positions run() {
    if (costs_.size() <= kMaxExactCandidates) {
      try_all(0, 0);
    } else {
      const std::size_t stride = (costs_.size() + kMaxSeeds - 1) / kMaxSeeds;
      for (std::size_t seed = 0; seed < costs_.size(); seed += stride) grow_from(seed);
    }
    std::ranges::sort(best_);
    return best_;
  }

 private:
  void consider(std::int64_t cost) {
    if (!best_.empty() && cost >= best_cost_) return;
    best_ = chosen_;
    best_cost_ = cost;
  }

  void try_all(std::size_t from, std::int64_t cost) {
    if (chosen_.size() == count_) {
      consider(cost);
      return;
    }
    for (std::size_t next = from; next + count_ - chosen_.size() <= costs_.size(); ++next) {
      std::int64_t added = 0;
      for (const auto member : chosen_) added += costs_[next][member];
      chosen_.push_back(next);
      try_all(next + 1, cost + added);
      chosen_.pop_back();
    }
  }

  void grow_from(std::size_t next) {
    constexpr std::int64_t kTaken = INT64_MAX / 2;
    std::vector<std::int64_t> to_set(costs_.size());
    std::int64_t cost = 0;
    for (chosen_.clear(); chosen_.size() < count_;
         next = static_cast<std::size_t>(std::ranges::min_element(to_set) - to_set.begin())) {
      chosen_.push_back(next);
      cost += std::exchange(to_set[next], kTaken);
      for (std::size_t other = 0; other < to_set.size(); ++other)
        to_set[other] += costs_[next][other];
    }
    consider(cost);
  }

  Costs costs_;
  std::size_t count_;
  Positions chosen_;
  Positions best_;
  std::int64_t best_cost_ = 0;
};

/// Looks links up for many pairs of some devices.
class Links {
 public:
  Links(const pb::NodeStatus& node, std::span<const Candidate> devices)
      : devices_(devices), places_(devices.size()) {
    for (const auto& topology : node.topologies()) {
      for (std::size_t i = 0; i < devices.size(); ++i) {
        const auto found = std::ranges::find(topology.devices(), devices[i].device->id());
        if (found != topology.devices().end())
          places_[i] = {&topology, found - topology.devices().begin()};
      }
    }
  }

  [[nodiscard]] std::string_view label(std::size_t one, std::size_t other) const {
    const pb::Topology* topology = places_[one].first;
    const auto [low, high] = std::minmax(places_[one].second, places_[other].second);
    const auto pair = static_cast<int>((high * (high - 1) / 2) + low);
    if (topology != nullptr && topology == places_[other].first && pair < topology->links_size() &&
        !topology->links(pair).empty()) {
      return topology->links(pair);
    }
    const pb::Device& first = *devices_[one].device;
    const pb::Device& second = *devices_[other].device;
    if (!first.parent().empty() && first.parent() == second.parent()) return "SAME";
    if (!first.has_numa_node() || !second.has_numa_node()) return {};
    return first.numa_node() == second.numa_node() ? "NODE" : "SYS";
  }

 private:
  std::span<const Candidate> devices_;
  std::vector<std::pair<const pb::Topology*, std::ptrdiff_t>> places_;
};

void choose_by_links(const pb::NodeStatus& node, bool spread, std::size_t count,
                     std::vector<Candidate>& candidates) {
  const Links links(node, candidates);
  Costs costs(candidates.size(), std::vector<int>(candidates.size()));
  bool all_equal = true;
  for (std::size_t one = 1; one < costs.size(); ++one) {
    for (std::size_t other = 0; other < one; ++other) {
      costs[one][other] = costs[other][one] =
          (spread ? -1 : 1) * link_cost(links.label(one, other));
      all_equal = all_equal && costs[one][other] == costs[1][0];
    }
  }
  if (all_equal) return;
  std::vector<Candidate> chosen;
  for (const auto position : SetSearch(std::move(costs), count).run())
    chosen.push_back(candidates[position]);
  candidates = std::move(chosen);
}

}  // namespace

const std::string& attribute_of(const pb::Device& device, std::string_view key) {
  const auto found = std::ranges::find(device.attributes(), key, &pb::Attribute::key);
  return (found == device.attributes().end() ? pb::Attribute::default_instance() : *found).value();
}

bool matches_model(std::string_view wanted, std::string_view model) {
  const Words pieces = pieces_of(model);
  return std::ranges::any_of(split_at(wanted, ",|"),
                             [&](std::string_view one) { return matches_one(one, pieces); });
}

bool suits(const pb::Device& device, const pb::DeviceRequest& request) {
  return device.kind() == request.kind() && (request.amount() <= kWhole || !device.single_only()) &&
         (request.amount() >= kWhole || !device.whole_only()) &&
         (request.memory_bytes() == 0 ||
          (request.memory_bytes() - 1) / kMiB < device.memory_mib()) &&
         (request.bitstream().empty() || device.programmable()) &&
         (request.model().empty() || matches_model(request.model(), device.model()));
}

bool holds_bitstream(const pb::Device& device, const pb::DeviceRequest& request) {
  if (!request.bitstream_sha256().empty())
    return attribute_of(device, kBitstreamAttribute) == request.bitstream_sha256();
  return !request.bitstream().empty() &&
         attribute_of(device, kBitstreamNameAttribute) == request.bitstream();
}

std::string link_between(const pb::NodeStatus& node, const pb::Device& one,
                         const pb::Device& other) {
  const std::array pair{Candidate{&one}, Candidate{&other}};
  return std::string(Links(node, pair).label(0, 1));
}

int link_cost(std::string_view label) {
  constexpr std::array<std::pair<std::string_view, int>, 8> kCosts{{{"SAME", 0},
                                                                    {"XGMI", 90},
                                                                    {"PIX", 200},
                                                                    {"PXB", 300},
                                                                    {"PHB", 400},
                                                                    {"NODE", 500},
                                                                    {"SYS", 700},
                                                                    {"SOC", 700}}};
  constexpr int kUnknown = 600;
  // More bonded links are better, and any NVLink is better than PCIe.
  if (label.starts_with("NV"))
    return 100 - (2 * static_cast<int>(parse_count(label.substr(2), 49).value_or(1)));
  const auto* found = std::ranges::find(kCosts, label, &std::pair<std::string_view, int>::first);
  return found == kCosts.end() ? kUnknown : found->second;
}

void choose_devices(const pb::NodeStatus& node, const pb::DeviceRequest& request, std::size_t count,
                    std::vector<Candidate>& candidates) {
  const auto rank = [&](const Candidate& candidate) {
    return std::pair(bitstream_rank(*candidate.device, request), candidate.free);
  };
  std::ranges::stable_sort(candidates, {}, rank);
  const bool links_known = !node.topologies().empty() || candidates.front().device->has_numa_node();
  if (count > 1 && candidates.size() > count && request.bitstream().empty() && links_known) {
    choose_by_links(node, request.spread(), count, candidates);
  }
  candidates.resize(count);
}

}  // namespace berth::core
