#pragma once

#include <memory>

#include "core/check/invariants.hpp"
#include "core/node/node.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {

/// A node whose writes are synced at once. The test plays the scheduler and the machine.
class DrivenNode : public testing::Test {
 protected:
  void TearDown() override { EXPECT_THAT(core::find_violations(store.records()), IsEmpty()); }

  core::NodeStep apply(core::NodeStep step) {
    store.commit(step.writes);
    for (const auto& send : actions_of<core::Send>(step)) {
      if (send.envelope.has_node_status()) status = send.envelope.node_status();
      if (send.envelope.has_node_hello()) status = send.envelope.node_hello().status();
    }
    return step;
  }

  core::NodeStep restart(const std::vector<core::Evidence>& evidence) {
    core::NodeStep first;
    node = std::make_unique<core::Node>(settings, store.live_records(), evidence, first);
    return apply(first);
  }

  pb::NodeHello connect(core::Now now = {}) {
    connection = core::ConnectionId{static_cast<std::uint64_t>(connection) + 1};
    const auto hello =
        only(actions_of<core::Send>(apply(node->on_connected(connection, now)))).envelope;
    link = core::Link(connection, hello.epoch());
    epoch = hello.epoch();
    return hello.node_hello();
  }

  core::NodeStep tell(const pb::Envelope& envelope) {
    return apply(node->on_message(connection, link.send(envelope).envelope, {}));
  }

  core::NodeStep launch(const pb::Assignment& wanted) {
    pb::Envelope envelope;
    *envelope.mutable_launch()->mutable_assignment() = wanted;
    return tell(envelope);
  }

  core::NodeStep stop(std::string_view id) {
    pb::Envelope envelope;
    *envelope.mutable_stop()->mutable_container() = to_ref(container(id));
    return tell(envelope);
  }

  core::NodeStep resume(const std::string& device = "") {
    pb::Envelope envelope;
    envelope.mutable_recheck()->set_device(device);
    return tell(envelope);
  }

  core::NodeStep end(std::string_view id, const pb::ContainerResult& result = exited(0)) {
    return apply(node->on_shim_gone({.id = container(id), .exit = result}));
  }

  /// What the container leaves while it runs.
  [[nodiscard]] core::Evidence running(const pb::Assignment& held) const {
    return {.id = core::id_of(held),
            .shim_alive = true,
            .processes_alive = true,
            .manifest = core::Manifest{held, settings.boot_id, {}}};
  }

  static std::vector<pb::ContainerResult> results_in(const core::NodeStep& step) {
    std::vector<pb::ContainerResult> results;
    for (const auto& send : actions_of<core::Send>(step)) {
      const auto& report = send.envelope.container_report();
      if (report.has_result()) results.push_back(report.result());
    }
    return results;
  }

  static pb::ContainerResult result_in(const core::NodeStep& step) {
    return only(results_in(step));
  }

  core::NodeSettings settings{"a", "first", "boot-1", machine(0), {"static"}};
  MemoryStore store;
  std::unique_ptr<core::Node> node;
  core::ConnectionId connection{};
  core::Link link{connection, 0};
  std::uint64_t epoch = 0;
  pb::NodeStatus status;  ///< The latest that the node has sent.
};

}  // namespace berth::test
