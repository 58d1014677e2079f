#include "core/spec/training.hpp"

#include <algorithm>
#include <array>

#include "base/amounts.hpp"
#include "base/host_port.hpp"
#include "base/text.hpp"
#include "core/spec/shell_context.hpp"
#include "core/spec/tensorboard.hpp"

namespace berth::core {
namespace {

constexpr std::size_t kMaxLabelBytes = 63;
constexpr std::size_t kMaxPathBytes = 4096;
/// A host's name of 253 bytes and a port, as an item of TF_CONFIG.
constexpr std::size_t kMaxAddressBytes = 264;
/// All the variables whose size does not depend on the job.
constexpr std::size_t kFixedVariablesBytes = 2048;
/// Around a variable's name in a script.
constexpr std::size_t kMaxQuotingBytes = 5;
/// A launch has a path as a variable, at both ends of a mount, and as a folder to create.
constexpr std::size_t kCopiesOfPath = 4;

struct Placeholder {
  std::string_view text;
  std::string_view variable;
  const std::string& (pb::Training::*value)() const;
};

constexpr std::array<Placeholder, 3> kPlaceholders{{
    {"%input_path%", "BERTH_INPUT_PATH", &pb::Training::input_path},
    {"%checkpoint_path%", "BERTH_CHECKPOINT_PATH", &pb::Training::checkpoint_path},
    {"%saved_model_path%", "BERTH_SAVED_MODEL_PATH", &pb::Training::saved_model_path},
}};

bool is_alphanumeric(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
}

/// The position of the script in `sh -c`, `env bash -ec --` or the like; 0 if there is none.
std::size_t script_in(const std::vector<std::string>& command) {
  bool in_shell = false;
  bool takes_script = false;
  for (std::size_t i = 0; i < command.size(); ++i) {
    const std::string& word = command[i];
    const bool is_flag = word.starts_with('-') || word.starts_with('+');
    if (takes_script && !is_flag &&
        (command[i - 1].size() <= 1 || !to_lower(command[i - 1]).ends_with('o')))
      return i;
    takes_script = takes_script || (in_shell && is_flag && !word.starts_with("--") &&
                                    word.find('c') != std::string::npos);
    const std::string name = word.substr(word.rfind('/') + 1);
    in_shell = in_shell ||
               std::ranges::count(std::array{"sh", "bash", "dash", "zsh", "ash", "ksh"}, name) > 0;
  }
  return 0;
}

std::string fill(std::string_view word, const pb::Training& paths, bool script) {
  const auto is_plain = [](char c) {
    return is_alphanumeric(c) || std::string_view("/._-:+@,").find(c) != std::string_view::npos;
  };
  std::string filled;
  ShellContext context;
  while (!word.empty()) {
    const auto* found = std::ranges::find_if(
        kPlaceholders, [&](const Placeholder& one) { return word.starts_with(one.text); });
    if (found == kPlaceholders.end() || (paths.*found->value)().empty()) {
      context.read(word);
      filled += word.front();
      word.remove_prefix(1);
      continue;
    }
    const std::string& value = (paths.*found->value)();
    filled += script && !std::ranges::all_of(value, is_plain)
                  ? context.as_text(found->variable, value)
                  : value;
    context.read("x");
    word.remove_prefix(found->text.size());
  }
  return filled;
}

std::size_t occurrences(std::string_view word, std::string_view text) {
  std::size_t count = 0;
  for (auto at = word.find(text); at != word.npos; at = word.find(text, at + text.size())) ++count;
  return count;
}

std::size_t most_filled_in(const pb::GroupSpec& group, const pb::Training& paths) {
  std::size_t bytes = 0;
  for (const Placeholder& placeholder : kPlaceholders) {
    const std::size_t value = (paths.*placeholder.value)().size();
    const std::size_t growth =
        std::max(value, placeholder.variable.size() + kMaxQuotingBytes) - placeholder.text.size();
    for (const auto& word : group.command()) bytes += growth * occurrences(word, placeholder.text);
  }
  return bytes;
}

const pb::GroupSpec& group_of(const pb::JobSpec& spec, const pb::Assignment& task) {
  return spec.groups(static_cast<int>(task.container().group()));
}

bool has_task(const pb::JobSpec& spec, const std::string& name) {
  const auto dash = name.rfind('-');
  const auto group = std::ranges::find(spec.groups(), name.substr(0, dash), &pb::GroupSpec::name);
  return dash != name.npos && group != spec.groups().end() &&
         parse_count(name.substr(dash + 1), group->count() - 1);
}

Expected<> check_roles(const pb::JobSpec& spec) {
  for (const auto& group : spec.groups()) {
    const std::string& role = group.name();
    if (role != kChief && role != kWorker && role != kParameterServer && role != kTensorBoard) {
      return fail("{} is no role of a training job; those are chief, worker, ps and tensorboard",
                  role);
    }
    if (role != kTensorBoard && (spec.groups(0).name() != kChief || spec.groups(0).count() != 1))
      return fail("a training job's first role is its one chief");
    if (!spec.gang() || !group.listens() || group.first_index() != 0 || group.executors() != 0) {
      return fail(
          "a training job is a gang outside executors, whose tasks listen and count from 0");
    }
  }
  return {};
}

}  // namespace

Expected<> check_training(const pb::JobSpec& spec) {
  const auto helpers = std::ranges::count_if(spec.groups(), [](const pb::GroupSpec& group) {
    return group.duty() != pb::GroupSpec::MAIN;
  });
  if (helpers > 0 && (!spec.gang() || helpers == spec.groups_size()))
    return fail("helpers need a gang with tasks that decide its result");
  if (!spec.has_training()) return {};
  const pb::Training& training = spec.training();
  const bool with_servers =
      std::ranges::count(spec.groups(), kParameterServer, &pb::GroupSpec::name) > 0;
  if (auto known = check_framework(training.framework(), with_servers); !known) return known;
  for (const Placeholder& placeholder : kPlaceholders) {
    const std::string& path = (training.*placeholder.value)();
    if (path.size() > kMaxPathBytes || path.find('\0') != path.npos)
      return fail("the value for {} is too long, or holds a NUL byte", placeholder.text);
  }
  for (const auto& link : training.links()) {
    const auto parts = split_link(link.value());
    if (!parts) return tl::unexpected(parts.error());
    if (!has_task(spec, parts->task))
      return fail("the link {} leads to {}, which is no task of this job", printable(link.key()),
                  printable(parts->task));
  }
  return check_roles(spec);
}

pb::Training paths_of(const pb::JobSpec& spec, std::uint64_t job) {
  pb::Training paths = spec.training();
  const std::string folder = spec.working_dir() + (spec.working_dir().ends_with('/') ? "" : "/");
  // With the id in it, a second job of the same name overwrites nothing.
  if (paths.checkpoint_path().empty())
    paths.set_checkpoint_path(
        fmt::format("{}checkpoints/{}-{}", folder, dns_label(spec.name()), job));
  if (paths.saved_model_path().empty()) paths.set_saved_model_path(paths.checkpoint_path());
  // A staged task's own folder goes when the task does.
  const bool staged = std::ranges::any_of(
      spec.groups(), [](const pb::GroupSpec& group) { return !group.files().empty(); });
  for (std::string* path : {paths.mutable_checkpoint_path(), paths.mutable_saved_model_path()}) {
    if (staged && !path->starts_with('/') && path->find("://") == path->npos)
      path->insert(0, folder);
  }
  return paths;
}

std::vector<std::string> fill_placeholders(std::vector<std::string> command,
                                           const pb::Training& paths) {
  const std::size_t script = script_in(command);
  for (std::size_t i = 0; i < command.size(); ++i)
    command[i] = fill(command[i], paths, i == script && i != 0);
  return command;
}

std::vector<std::string> training_variables(const pb::JobSpec& spec, const pb::Assignment& own,
                                            std::span<const pb::Assignment* const> all) {
  const std::string& role = group_of(spec, own).name();
  std::string type = role == kChief ? "PRIMARY_WORKER" : role;
  std::ranges::transform(type, type.begin(),
                         [](char c) { return c >= 'a' ? static_cast<char>(c - 'a' + 'A') : c; });
  std::vector<std::string> variables{"BERTH_ROLE=" + role, "_TASK_TYPE=" + type,
                                     fmt::format("_TASK_INDEX={}", own.container().index())};
  const pb::Training paths = paths_of(spec, own.container().job());
  for (const Placeholder& placeholder : kPlaceholders)
    variables.push_back(fmt::format("{}={}", placeholder.variable, (paths.*placeholder.value)()));
  if (role == kTensorBoard) return variables;

  std::vector<const pb::Assignment*> members;
  std::ranges::copy_if(all, std::back_inserter(members), [&](const pb::Assignment* task) {
    return group_of(spec, *task).name() != kTensorBoard;
  });
  std::ranges::move(framework_variables(spec, own, members), std::back_inserter(variables));
  return variables;
}

std::size_t most_added_bytes(const pb::JobSpec& spec) {
  if (!spec.has_training()) return 0;
  const pb::Training paths = paths_of(spec, UINT64_MAX);
  std::size_t bytes = kFixedVariablesBytes;
  for (const Placeholder& placeholder : kPlaceholders)
    bytes += kCopiesOfPath * (paths.*placeholder.value)().size();
  std::size_t filled = 0;
  for (const auto& group : spec.groups()) {
    filled = std::max(filled, most_filled_in(group, paths));
    if (paths.framework() == kTensorFlow) bytes += group.count() * kMaxAddressBytes;
  }
  return bytes + filled;
}

std::string task_name(std::string_view name) {
  constexpr std::string_view kMaster = "master";
  const std::string lower = to_lower(name);
  return lower == kMaster || lower.starts_with("master-") ? kChief + lower.substr(kMaster.size())
                                                          : lower;
}

std::string dns_label(std::string_view text) {
  std::string label = to_lower(text.substr(0, kMaxLabelBytes));
  std::ranges::replace_if(label, std::not_fn(is_alphanumeric), '-');
  return label;
}

std::string address_of(const std::string& host, std::uint32_t port) {
  return host.find(':') == host.npos ? fmt::format("{}:{}", host, port)
                                     : fmt::format("[{}]:{}", host, port);
}

Expected<LinkParts> split_link(const std::string& url) {
  if (!url.starts_with("http://") && !url.starts_with("https://"))
    return fail("the link '{}' does not begin with http:// or https://", printable(url));
  const auto host = url.find("//") + 2;
  const auto rest = std::min(url.find_first_of(":/", host), url.size());
  return LinkParts{url.substr(0, host), task_name(url.substr(host, rest - host)), url.substr(rest)};
}

std::vector<std::pair<std::string, std::string>> links_of(const pb::JobView& job) {
  std::vector<std::pair<std::string, std::string>> links;
  if (job.details_hidden()) return links;
  for (const auto& endpoint : job.endpoints()) {
    const std::string address = address_of(endpoint.host(), endpoint.port());
    if (endpoint.role() == kTensorBoard)
      links.emplace_back("TensorBoard", "http://" + address + tensorboard_path(job.spec()));
    for (const auto& link : job.spec().training().links()) {
      const auto parts = split_link(link.value()).value_or(LinkParts());
      if (parts.task != fmt::format("{}-{}", endpoint.role(), endpoint.index())) continue;
      links.emplace_back(link.key(),
                         parts.scheme + std::string(split_host_port(address).host) + parts.rest);
    }
  }
  return links;
}

}  // namespace berth::core
