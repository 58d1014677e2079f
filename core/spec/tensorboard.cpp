#include "core/spec/tensorboard.hpp"

#include <algorithm>

#include "core/spec/training.hpp"

namespace berth::core {
namespace {

constexpr std::string_view kVariable = "BERTH_TENSORBOARD_PATH";

bool uses_secret(const pb::GroupSpec& group) {
  return group.name() == kTensorBoard &&
         std::ranges::any_of(group.command(), [](const std::string& word) {
           return word.find(kVariable) != word.npos;
         });
}

bool sets_secret(std::string_view entry) {
  return entry.substr(0, entry.find('=')) == kVariable;
}

}  // namespace

// Each part closes a way around the secret. Anyone can read a command line, so the flag comes on
// standard input. TensorBoard writes the path into a readable file in TMPDIR, so that is private.
// Its fast loader serves the data on a second port with no path, so that is off where it exists.
std::string tensorboard_script(std::string_view logdir) {
  return fmt::format(
      R"(: "${{{0}:?}}"; )"
      R"(TMPDIR=$(mktemp -d) || exit; export TMPDIR; trap 'rm -rf "$TMPDIR"' EXIT; trap exit TERM; )"
      R"(echo "--path_prefix=${0}" | LC_ALL=C tensorboard --logdir {1} --host "$BERTH_HOST" )"
      R"(--port "$BERTH_PORT" --load_fast=false --undefok=load_fast --flagfile=/dev/stdin)",
      kVariable, logdir);
}

void set_tensorboard_secret(pb::JobSpec& spec, std::string_view secret) {
  for (pb::GroupSpec& group : *spec.mutable_groups()) {
    if (!uses_secret(group)) continue;
    auto& variables = *group.mutable_environment();
    const auto given = std::ranges::remove_if(variables, sets_secret);
    variables.erase(given.begin(), given.end());
    variables.Add(fmt::format("{}=/{}", kVariable, secret));
  }
}

std::string tensorboard_path(const pb::JobSpec& spec) {
  const auto group = std::ranges::find_if(spec.groups(), uses_secret);
  if (group == spec.groups().end()) return {};
  const auto entry = std::ranges::find_if(group->environment(), sets_secret);
  return entry == group->environment().end() ? "" : entry->substr(kVariable.size() + 1);
}

}  // namespace berth::core
