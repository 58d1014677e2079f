#include "core/spec/inheritance.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <utility>

#include "base/text.hpp"
#include "core/spec/frameworks.hpp"
#include "core/spec/host_variables.hpp"
#include "core/spec/surroundings.hpp"

namespace berth::core {
namespace {

constexpr std::array<std::string_view, 8> kLimits{"as",    "core",   "cpu",   "data",
                                                  "fsize", "nofile", "nproc", "stack"};

/// These tell a client how to reach the cluster, and come from the user.
constexpr std::array<std::string_view, 2> kUsersSettings{"BERTH_ADDRESS", "BERTH_CERTIFICATE"};

std::string_view name_in(std::string_view entry) {
  return entry.substr(0, entry.find('='));
}

bool is_set_for_tasks(std::string_view name, bool in_training) {
  if (name.starts_with("BERTH_")) return std::ranges::count(kUsersSettings, name) == 0;
  // Vendors write them like CUDA_VISIBLE_DEVICES, or NEURON_RT_VISIBLE_CORES.
  return name.find("_VISIBLE_") != name.npos || (in_training && is_framework_variable(name));
}

/// Whether OMP_NUM_THREADS is still what the node gave the submitting task.
bool has_nodes_thread_count(const pb::JobSpec& spec) {
  constexpr std::string_view kCpus = "BERTH_CPUS";
  const auto& environment = spec.environment();
  const auto cpus = std::ranges::find(environment, kCpus, name_in);
  return cpus != environment.end() &&
         std::ranges::count(environment, "OMP_NUM_THREADS" + cpus->substr(kCpus.size())) > 0;
}

bool is_shell_name(std::string_view name) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  return !name.empty() && !is_digit(name.front()) && std::ranges::all_of(name, [&](char c) {
    return c == '_' || is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  });
}

template <class Test>
void erase_words(google::protobuf::RepeatedPtrField<std::string>& words, Test test) {
  words.erase(std::ranges::remove_if(words, test).begin(), words.end());
}

}  // namespace

void drop_submitting_tasks_variables(pb::JobSpec& spec) {
  const auto inherits = [&](const char* name) {
    return std::ranges::find(spec.inherited(), std::string_view(name)) != spec.inherited().end();
  };
  // Every task has both, and the job may have set one for itself.
  if (!inherits("BERTH_JOB_ID") && !inherits("BERTH_ATTEMPT")) return;
  const bool in_training = inherits("BERTH_ROLE") || inherits("_TASK_TYPE");
  std::set<std::string, std::less<>> dropped;
  for (const auto& name : spec.inherited()) {
    if (is_set_for_tasks(name, in_training)) dropped.insert(name);
  }
  if (inherits("OMP_NUM_THREADS") && has_nodes_thread_count(spec))
    dropped.emplace("OMP_NUM_THREADS");
  const auto is_dropped = [&](const std::string& text) { return dropped.contains(name_in(text)); };
  erase_words(*spec.mutable_environment(), is_dropped);
  erase_words(*spec.mutable_inherited(), is_dropped);
}

void drop_needless_inherited_names(pb::JobSpec& spec) {
  if (std::ranges::any_of(spec.groups(), names_image)) return;
  // Erasing would keep the room for all of them.
  google::protobuf::RepeatedPtrField<std::string> kept;
  for (std::string& name : *spec.mutable_inherited()) {
    if (describes_host(name)) kept.Add(std::move(name));
  }
  spec.mutable_inherited()->Swap(&kept);
}

Expected<> check_limits(const pb::JobSpec& spec) {
  std::array<bool, kLimits.size()> given{};
  for (const auto& limit : spec.limits()) {
    const auto* known = std::ranges::find(kLimits, limit.name());
    if (known == kLimits.end()) {
      return fail("'{}' is not a limit; those are {}", printable(limit.name().substr(0, 64)),
                  fmt::join(kLimits, ", "));
    }
    if (std::exchange(given.at(static_cast<std::size_t>(known - kLimits.begin())), true))
      return fail("the limit {} is given twice", limit.name());
  }
  return {};
}

std::string shell_for(const pb::JobSpec& spec, const pb::GroupSpec& group) {
  std::set<std::string_view> withheld;
  if (names_image(group)) withheld.insert(spec.inherited().begin(), spec.inherited().end());
  const auto is_unusual = [](const std::string& entry) { return !is_shell_name(name_in(entry)); };
  const bool needs_bash = std::ranges::any_of(group.environment(), is_unusual) ||
                          std::ranges::any_of(spec.environment(), [&](const std::string& entry) {
                            return is_unusual(entry) && !withheld.contains(name_in(entry));
                          });
  return needs_bash ? "/bin/bash" : "/bin/sh";
}

}  // namespace berth::core
