#include "core/scheduler/api/request_hash.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>
#include <string_view>
#include <vector>

#include "core/spec/tensorboard.hpp"

namespace berth::core {
namespace {

using Words = google::protobuf::RepeatedPtrField<std::string>;

/// Takes eight bytes at a time. It need not resist forgery, since keys belong to one user.
class Hash {
 public:
  Hash& add(std::uint64_t word) {
    constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
    value_ = (value_ ^ word) * kOdd;
    value_ = (value_ ^ (value_ >> 32U)) * kOdd;
    value_ ^= value_ >> 29U;
    return *this;
  }

  Hash& add(std::string_view bytes) {
    add(bytes.size());
    std::uint64_t word = 0;
    for (; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
      std::memcpy(&word, bytes.data(), sizeof word);
      add(le64toh(word));
    }
    if (bytes.empty()) return *this;
    word = 0;
    std::memcpy(&word, bytes.data(), bytes.size());
    return add(le64toh(word));
  }

  [[nodiscard]] std::uint64_t value() const { return std::max<std::uint64_t>(value_, 1); }

 private:
  std::uint64_t value_ = 1;
};

/// Of the variables that were set for the job, in any order.
std::uint64_t hash_of_own(const Words& environment, const Words& inherited) {
  if (environment.size() == inherited.size()) return 0;
  std::vector<std::string_view> names(inherited.begin(), inherited.end());
  if (!std::ranges::is_sorted(names)) std::ranges::sort(names);
  std::uint64_t sum = 0;
  for (const std::string_view entry : environment) {
    if (!std::ranges::binary_search(names, entry.substr(0, entry.find('='))))
      sum += Hash().add(entry).value();
  }
  return sum;
}

/// `spec` is a copy without its variables.
std::string what_is_asked(pb::JobSpec spec) {
  spec.clear_limits();
  spec.clear_umask();
  set_tensorboard_secret(spec, "");  // Each try has a new one.
  if (spec.console().has_terminal()) spec.mutable_console()->mutable_terminal()->Clear();
  for (pb::GroupSpec& group : *spec.mutable_groups()) {
    // The inherited variables decide which shell runs a command line.
    if (!group.command().empty() && group.command(0) == "/bin/bash")
      group.set_command(0, "/bin/sh");
  }
  return spec.SerializeAsString();
}

}  // namespace

std::uint64_t hash_of(pb::Submit& request) {
  pb::JobSpec& spec = *request.mutable_spec();
  Words environment;
  Words inherited;
  const auto swap = [&] {
    spec.mutable_environment()->Swap(&environment);
    spec.mutable_inherited()->Swap(&inherited);
  };
  swap();
  Hash hash;
  hash.add(what_is_asked(spec)).add(hash_of_own(environment, inherited));
  swap();
  for (const pb::StagedFile& file : request.files())
    hash.add(file.path()).add(file.content()).add(file.executable() ? 1U : 0U);
  return hash.value();
}

std::uint64_t hash_of(const pb::Feed& request) {
  Hash hash;
  for (const pb::FedTask& task : request.tasks()) hash.add(task.SerializeAsString());
  return hash.add(request.close() ? 1U : 0U).value();
}

}  // namespace berth::core
