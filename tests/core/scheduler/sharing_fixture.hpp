#pragma once

#include "config/daemon/daemon_config.hpp"
#include "config/job/job_draft.hpp"
#include "tests/core/scheduler/scheduler_fixture.hpp"

namespace berth::test {

/// From the text of a job file, which needs no command.
inline Expected<pb::JobSpec> parse_job(const std::string& yaml) {
  static const TempFolder folder;
  config::JobDraft draft;
  draft.set_command({"/bin/train"});
  return config::read_job_file(folder.file("job.yaml", yaml), draft).and_then([&] {
    return draft.finish();
  });
}

inline Expected<config::SchedulerConfig> parse_scheduler_config(const std::string& yaml) {
  static const TempFolder folder;
  return config::load_scheduler_config(folder.file("scheduler.yaml", yaml.empty() ? "{}" : yaml));
}

/// A scheduler with the daemon's policy, and nodes that start what they are sent. Containers end
/// only when the test says so.
class SharingFixture : public SchedulerFixture {
 protected:
  using Ids = std::vector<core::ContainerId>;

  struct Container {
    std::string node;
    pb::Launch launch;
    std::int64_t since = 0;
    int stops = 0;
  };

  SharingFixture() {
    make_policy = core::make_packer;
    restart();
  }

  void configure(const std::string& yaml) {
    settings.sharing = must(parse_scheduler_config(yaml)).sharing;
    reload();
    obey();
  }

  void add_node(const std::string& name, pb::NodeStatus status) {
    nodes[name] = std::move(status);
    rejoin(name);
  }

  /// With GPUs, and attributes as KEY=VALUE.
  void add_node(const std::string& name, std::uint32_t gpus,
                const std::vector<std::string>& attributes = {}) {
    pb::NodeStatus status = machine(gpus);
    for (const auto& pair : attributes) {
      auto& attribute = *status.add_attributes();
      attribute.set_key(pair.substr(0, pair.find('=')));
      attribute.set_value(pair.substr(pair.find('=') + 1));
    }
    add_node(name, std::move(status));
  }

  void rejoin(const std::string& name) {
    Reports reports;
    for (const auto& [id, container] : containers) {
      if (container.node == name) reports.push_back(running(container.launch.assignment()));
    }
    join({name, nodes.at(name), reports});
    online.insert(name);
    obey();
  }

  /// What the scheduler has sent and no node has read is lost.
  void crash() {
    restart();
    online.clear();
    for (const auto& [name, status] : nodes) rejoin(name);
  }

  void obey() {
    for (bool more = true; std::exchange(more, false);) {
      for (const auto& name : online) {
        for (const auto& order : received(link(name).connection())) {
          const auto stopped = containers.find(core::id_of(order.stop().container()));
          if (stopped != containers.end()) ++stopped->second.stops;
          if (!order.has_launch()) continue;
          const auto id = core::id_of(order.launch().assignment());
          EXPECT_TRUE(containers.emplace(id, Container{name, order.launch(), now.wall_ms}).second)
              << to_string(id);
          start(name, order.launch().assignment());
          more = true;
        }
      }
    }
  }

  void wait(Duration time) {
    pb::Envelope heartbeat;
    heartbeat.mutable_heartbeat();
    now.uptime += time;
    now.wall_ms += time.count();
    for (const auto& name : online) say(name, heartbeat);
    pass({});
    obey();
  }

  std::uint64_t run(const std::string& yaml, const core::Caller& caller = kAlice) {
    const std::uint64_t job = submit(must(parse_job(yaml)), caller);
    obey();
    return job;
  }

  std::string refusal(const std::string& yaml, const core::Caller& caller = kAlice) {
    return ask(submission(must(parse_job(yaml))), caller).failure().message();
  }

  std::uint64_t queue_anyway(const std::string& yaml) {
    pb::Envelope request = submission(must(parse_job(yaml)));
    request.mutable_submit()->set_queue_anyway(true);
    return ask(request).submitted().job();
  }

  /// With `then_obey` false, the nodes have yet to read what follows from it.
  void end(core::ContainerId id, pb::ContainerResult result = exited(0), bool then_obey = true) {
    const Container container = containers.at(id);
    containers.erase(id);
    finish(container.node, container.launch.assignment(), std::move(result));
    if (then_obey) obey();
  }

  void end_all(std::uint64_t job) {
    for (const auto id : of(job)) end(id);
  }

  void end_stopped() {
    for (const auto id : stopping()) end(id, ended_as(pb::ContainerResult::STOPPED));
  }

  [[nodiscard]] Ids of(std::uint64_t job) const {
    Ids ids;
    for (const auto& [id, container] : containers) {
      if (number(id.job) == job) ids.push_back(id);
    }
    return ids;
  }

  [[nodiscard]] Ids stopping() const {
    Ids ids;
    for (const auto& [id, container] : containers) {
      if (container.stops > 0) ids.push_back(id);
    }
    return ids;
  }

  /// For each container, such as "a gpu0 gpu1".
  [[nodiscard]] std::vector<std::string> places(std::uint64_t job) const {
    std::vector<std::string> found;
    for (const auto id : of(job)) {
      std::string& text = found.emplace_back(containers.at(id).node);
      for (const auto& device : containers.at(id).launch.assignment().devices())
        text += ' ' + device.id();
    }
    return found;
  }

  std::map<std::string, pb::NodeStatus> nodes;
  std::set<std::string> online;
  std::map<core::ContainerId, Container> containers;
};

}  // namespace berth::test
