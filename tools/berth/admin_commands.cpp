#include <filesystem>
#include <thread>

#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/model/constraint.hpp"
#include "tools/berth/commands.hpp"
#include "tools/berth/views.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr std::chrono::milliseconds kDrainPollInterval(500);

void say(const std::string& sentence) {
  print(printable(sentence) + '\n');
}

std::string subject_of(const NodeOptions& options) {
  return options.device.empty() ? options.node
                                : fmt::format("{} on {}", options.device, options.node);
}

client::Result<pb::NodeView> send_drain(Client& client, const NodeOptions& options, bool resume) {
  pb::Drain request;
  request.set_node(options.node);
  request.set_device(options.device);
  request.set_reason(options.reason);
  request.set_resume(resume);
  return client.protocol().drain(std::move(request));
}

std::size_t containers_on(const pb::NodeView& node, const std::string& device_id) {
  if (device_id.empty()) return static_cast<std::size_t>(node.assignments_size());
  pb::Device device;
  device.set_id(device_id);
  return static_cast<std::size_t>(std::ranges::count_if(
      owners_of(node, device), [](const Owner& owner) { return !owner.is_executor(); }));
}

}  // namespace

int drain_node(const NodeOptions& options) {
  Client client;
  auto node = send_drain(client, options, false);
  if (!node) return complain(node.error().message);
  if (const auto left = containers_on(*node, options.device); left > 0) {
    say(fmt::format("{} gets no new work; {} still {} there.", subject_of(options),
                    left == 1 ? "1 container" : fmt::format("{} containers", left),
                    left == 1 ? "runs" : "run"));
    if (!options.wait) return 0;
    std::fflush(stdout);
  }
  while (containers_on(*node, options.device) > 0) {
    std::this_thread::sleep_for(kDrainPollInterval);
    node = client.protocol().find_node(options.node);
    if (!node) return complain(node.error().message);
    if (drain_of(*node, options.device) == nullptr)
      return complain(subject_of(options) + " has been resumed meanwhile");
  }
  say(subject_of(options) + " is drained.");
  return 0;
}

int resume_node(const NodeOptions& options) {
  Client client;
  const auto node = send_drain(client, options, true);
  if (!node) return complain(node.error().message);
  say(subject_of(options) + (node->online()
                                 ? " is resumed, and is being checked afresh."
                                 : " is resumed. The node is offline, so no fault was cleared."));
  for (const auto& order : node->drains()) {
    if (!options.device.empty() && !order.device().empty()) continue;
    say(fmt::format("{} is still {}", order.device().empty() ? options.node : order.device(),
                    core::describe(order)));
  }
  return 0;
}

int remove_node(const NodeOptions& options) {
  Client client;
  const auto removed = client.protocol().find_node(options.node).and_then([&](const pb::NodeView&) {
    return client.protocol().remove_node(options.node, options.force);
  });
  if (!removed) return complain(removed.error().message);
  say(
      fmt::format("{0} is removed. If it has a certificate, 'berth cert revoke node {0}' keeps it "
                  "from joining again.",
                  options.node));
  return 0;
}

int label_node(const std::string& node, const std::vector<std::string>& changes) {
  pb::Label request;
  request.set_node(node);
  for (const auto& change : changes) {
    const auto equals = change.find('=');
    if (equals == std::string::npos && !change.ends_with('-')) {
      return complain(
          fmt::format("'{0}' has no '='; write {0}=VALUE, or {0}- to remove it", change),
          kExitUsage);
    }
    const std::string key = change.substr(0, std::min(equals, change.size() - 1));
    const std::string value = equals == std::string::npos ? "-" : change.substr(equals + 1);
    if (const auto checked = core::check_attribute(key, value); !checked)
      return complain(checked.error().message, kExitUsage);
    if (equals == std::string::npos) {
      request.add_remove(key);
    } else {
      request.add_set()->set_key(key);
      request.mutable_set()->rbegin()->set_value(value);
    }
  }
  Client client;
  const auto view = changes.empty() ? client.protocol().find_node(node)
                                    : client.protocol().label(std::move(request));
  if (!view) return complain(view.error().message);
  for (const auto& attribute : view->status().attributes())
    say(attribute.key() + '=' + attribute.value());
  return 0;
}

int reload_configuration() {
  const auto done = Client().protocol().reload();
  if (!done) return complain(done.error().message);
  for (const auto& notice : done->notices()) tell(notice);
  say("The configuration is reloaded.");
  return 0;
}

int release_jobs(std::vector<std::uint64_t> jobs, bool all, bool force) {
  if (all == !jobs.empty()) return complain("name the jobs, or give --all", kExitUsage);
  Client client;
  if (all) {
    const auto list = client.protocol().list_jobs(false, UINT64_MAX);
    if (!list) return complain(list.error().message);
    for (const auto& job : list->jobs()) {
      if (job.status().held()) jobs.push_back(job.status().id());
    }
    std::ranges::reverse(jobs);
    if (jobs.empty()) say("No job is held.");
  }
  int exit_code = 0;
  for (const auto job : jobs) {
    const auto before = client.show(job, 0);
    if (const auto after = client.release(job, force)) {
      const bool was_free = before && !before->held;
      say(fmt::format("job {} {}", job, was_free ? "was not held" : "is released"));
    } else {
      exit_code = complain(after.error().message);
      if (all) break;
    }
  }
  return exit_code;
}

int back_up(const std::string& folder) {
  std::error_code error;
  const std::string path = std::filesystem::absolute(folder, error).lexically_normal();
  if (error) return complain(fmt::format("'{}' is not a usable path", folder), kExitUsage);
  const auto done = Client().protocol().back_up(path);
  if (!done) return complain(done.error().message);
  say(fmt::format(
      "The backup is in {}. To restore it: recover-inspect repair STATE_DIR --restore {}", path,
      shell_word(path)));
  return 0;
}

}  // namespace berth::tools
