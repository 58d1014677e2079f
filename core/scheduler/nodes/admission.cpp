#include "core/scheduler/nodes/admission.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth::core {
namespace {

using Code = Failure::Code;

/// It leaves room for every later connection to exceed it.
constexpr std::uint64_t kMaxEpoch = std::uint64_t{1} << 62U;

Expected<> check_caller(const Caller& caller, const std::string& name) {
  if (!caller.remote && !caller.admin)
    return fail(Code::denied, "only root and the scheduler's own user may act as a node");
  if (caller.remote && (!caller.node || caller.name != name)) {
    return fail(
        Code::denied,
        "the certificate is that of {} {}, not of node {}; issue one with 'berth cert node'",
        caller.node ? "node" : "user", caller.name, name);
  }
  return {};
}

Expected<> check_hello(const pb::Envelope& envelope, const ClusterState& cluster) {
  const pb::NodeHello& hello = envelope.node_hello();
  if (envelope.protocol() != pb::PROTOCOL_CURRENT) {
    return fail(Code::invalid, "the node speaks protocol {} and the scheduler {}",
                envelope.protocol(), static_cast<int>(pb::PROTOCOL_CURRENT));
  }
  if (!is_plain_name(hello.name()))
    return fail(Code::invalid, "the node's name is not valid; {}", kPlainNameRule);
  if (envelope.epoch() > kMaxEpoch)
    return fail(Code::invalid, "the node's epoch is out of range; check its store");
  if (!hello.cluster_id().empty() && hello.cluster_id() != cluster.record().cluster_id()) {
    return fail(Code::denied,
                "the node belongs to cluster {} and this is cluster {}; check its "
                "scheduler setting. If the scheduler has lost its store, restore that with "
                "'recover-inspect repair'; "
                "to move the node here, let its jobs end and give it a new state folder",
                hello.cluster_id(), cluster.record().cluster_id());
  }
  if (hello.incarnation() > cluster.record().incarnation()) {
    return fail(Code::denied,
                "the cluster has been restored since this scheduler's store was in use; stop this "
                "scheduler, or put its store back with 'recover-inspect repair --restore'");
  }
  if (cluster.disk() == Disk::unwritable)
    return fail(Code::disk_full, "the scheduler's disk is full; running jobs go on");
  return {};
}

/// For a hello with a known node's name, from another state folder.
Expected<> check_replacement(const NodeEntry& known, const JobTable& jobs) {
  if (known.online)
    return fail(Code::denied, "another node named {} is connected; give this one another name",
                known.name());
  if (known.record.instance().empty() || open_attempts_on(known, jobs) == 0) return {};
  return fail(Code::denied,
              "another node named {0}, with another state folder, has jobs and "
              "may return until lost_after has passed; if this "
              "one replaces it, run 'berth remove-node {0} --force'",
              known.name());
}

}  // namespace

std::size_t open_attempts_on(const NodeEntry& node, const JobTable& jobs) {
  const auto is_open = [&](const auto& held) {
    return jobs.open_attempt_on(node.name(), held.first) != nullptr;
  };
  return static_cast<std::size_t>(std::ranges::count_if(node.capacity.containers(), is_open));
}

std::optional<pb::Envelope> refuse_hello(const Caller& caller, const pb::Envelope& envelope,
                                         const ClusterState& cluster, const NodeTable& nodes,
                                         const JobTable& jobs) {
  const pb::NodeHello& hello = envelope.node_hello();
  const NodeEntry* known = nodes.find(hello.name());
  const bool replaces = known != nullptr && known->record.instance() != hello.instance();
  const auto checked =
      check_caller(caller, hello.name())
          .and_then([&] { return check_hello(envelope, cluster); })
          .and_then([&] { return replaces ? check_replacement(*known, jobs) : Expected<>(); });
  if (!checked) return refusal(checked.error());
  if (known == nullptr || replaces || envelope.epoch() > known->record.epoch()) return std::nullopt;
  auto outdated = failure(pb::Failure::UNAVAILABLE, "the node has connected with a later epoch");
  outdated.mutable_failure()->set_last_epoch(known->record.epoch());
  return outdated;
}

}  // namespace berth::core
