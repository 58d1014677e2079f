#pragma once

#include "core/scheduler/consistency.hpp"
#include "core/scheduler/parts.hpp"
#include "core/spec/job_spec.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {

/// The scheduler's classes without the Scheduler, so that a test can call each of them alone.
class PartsFixture : public testing::Test {
 protected:
  PartsFixture() { parts.shares.configure({}); }

  void TearDown() override { EXPECT_THAT(core::find_inconsistencies(parts.view), IsEmpty()); }

  void add_node(const std::string& name, std::uint32_t gpus) {
    pb::NodeHello hello;
    hello.set_name(name);
    parts.nodes.admit(hello, 1);
    parts.sessions.open(name, core::Link(core::ConnectionId{parts.nodes.all().size()}, 1), kAdmin);
    parts.allocator.edit_node(
        name, [&](pb::NodeRecord& record) { *record.mutable_status() = machine(gpus); });
  }

  core::JobId add_job(int gpus, const core::Caller& owner = kAlice, std::uint32_t tasks = 1) {
    pb::JobRecord record;
    record.set_id(++last_job_);
    *record.mutable_user() = core::user_of(owner);
    *record.mutable_spec() = must(core::normalize(gpu_job(gpus * kWhole, tasks)));
    record.mutable_spec()->set_queue(core::kDefaultQueue);
    record.mutable_spec()->set_gang(tasks > 1);
    const core::JobId id{last_job_};
    parts.editor.add(core::Job(record));
    parts.editor.edit(id, [](core::Job&) {});
    return id;
  }

  void run_passes() {
    while (parts.dispatcher.is_pass_due()) parts.dispatcher.run_pass();
  }

  [[nodiscard]] const core::PendingClass* class_of(core::JobId id) const {
    return parts.queue.class_of({id, core::Claimant::of_group(0)});
  }

  [[nodiscard]] std::int64_t free_gpus(const std::string& node) const {
    const core::Capacity& room = parts.nodes.at(node).capacity;
    std::int64_t free = 0;
    for (const auto& device : room.status().devices()) free += room.free_share(device);
    return free / kWhole;
  }

  static core::ContainerId first_attempt(core::JobId id) { return {id, {}, 1}; }

  /// Begins another event, and returns the step of the one before.
  core::SchedulerStep next_event(Duration uptime = {}) {
    parts.nodes.write_changes();
    parts.editor.write_changes();
    parts.txn.begin({.uptime = uptime});
    return parts.txn.commit();
  }

  core::SchedulerParts parts{core::make_packer()};

 private:
  std::uint64_t last_job_ = 0;
};

}  // namespace berth::test
