#include "state/scheduler_driver.hpp"

#include "tests/state/driver_stand_ins.hpp"

namespace berth::test {
namespace {

using state::Urgency;

StandInLog new_scheduler_log() {
  StandInLog log;
  log.store = MemoryStore::for_scheduler();
  return log;
}

class SchedulerDriverTest : public testing::Test {
 protected:
  /// Sends a request on a connection of its own, and returns that connection's number.
  std::uint64_t send(pb::Envelope request, Urgency urgency) {
    const core::ConnectionId connection{++last_connection_};
    scheduler.on_connected(connection, kAlice);
    request.set_protocol(pb::PROTOCOL_CURRENT);
    driver.on_message({connection, std::move(request)}, urgency);
    return last_connection_;
  }

  std::uint64_t submit() {
    pb::Envelope request;
    *request.mutable_submit()->mutable_spec() = gpu_job(kWhole);
    request.mutable_submit()->set_queue_anyway(true);
    return send(request, Urgency::urgent);
  }

  std::uint64_t show(std::uint64_t job, Urgency urgency = Urgency::urgent) {
    pb::Envelope request;
    request.mutable_show_job()->set_job(job);
    return send(request, urgency);
  }

  std::uint64_t cancel(std::uint64_t job) {
    pb::Envelope request;
    request.mutable_cancel()->set_job(job);
    return send(request, Urgency::urgent);
  }

  std::uint64_t list_queues(Urgency urgency) {
    pb::Envelope request;
    request.mutable_list_queues();
    return send(request, urgency);
  }

  /// The connections whose answers were released since the last call, in order.
  std::vector<std::uint64_t> released() {
    std::vector<std::uint64_t> connections;
    for (const auto& action : host.take_performed()) {
      if (const auto* reply = std::get_if<core::Send>(&action))
        connections.push_back(static_cast<std::uint64_t>(reply->connection));
      if (const auto* query = std::get_if<core::Query>(&action))
        connections.push_back(static_cast<std::uint64_t>(query->connection));
    }
    return connections;
  }

  /// The same once the inbox is empty.
  std::vector<std::uint64_t> process() {
    host.pass(Duration(0));
    return released();
  }

  void store_first_job() {
    const auto submitted = submit();
    ASSERT_THAT(process(), IsEmpty());
    log.sync();
    ASSERT_THAT(released(), ElementsAre(submitted));
  }

  StandInLog log = new_scheduler_log();
  StandInHost<core::SchedulerAction> host;
  core::Scheduler scheduler =
      must(core::Scheduler::load({}, core::make_packer(), log.store.live_records()));
  state::SchedulerDriver driver{scheduler, log, host};

 private:
  std::uint64_t last_connection_ = 0;
};

TEST_F(SchedulerDriverTest, AnUrgentRequestWaitsForNoneOfTheBacklog) {
  constexpr std::size_t kEvent = state::Inbox::kMaxMessagesPerEvent;
  for (std::size_t i = 0; i < kEvent; ++i) list_queues(Urgency::normal);
  const auto last = list_queues(Urgency::normal);
  host.run_one();
  EXPECT_THAT(released(), SizeIs(kEvent));
  const auto urgent = list_queues(Urgency::urgent);
  EXPECT_THAT(process(), ElementsAre(urgent, last));
}

TEST_F(SchedulerDriverTest, AConnectionEndsAfterItsMessagesAndBeforeLaterOnes) {
  const auto client = list_queues(Urgency::normal);
  driver.on_disconnected(core::ConnectionId{client});
  driver.on_message({core::ConnectionId{client}}, Urgency::normal);
  EXPECT_THAT(process(), ElementsAre(client));
}

TEST_F(SchedulerDriverTest, OnlyAnUrgentShowOfASyncedJobBypassesTheGroupCommit) {
  store_first_job();
  const auto submitted = submit();
  const auto synced = show(1);
  const auto unsynced = show(2);
  const auto listing = list_queues(Urgency::urgent);
  const auto normal = show(1, Urgency::normal);
  EXPECT_THAT(process(), ElementsAre(synced));
  log.sync();
  EXPECT_THAT(released(), ElementsAre(submitted, unsynced, listing, normal));
}

TEST_F(SchedulerDriverTest, AShowWaitsUntilTheBatchWithItsJobsLastChangeIsDurable) {
  store_first_job();
  const auto submitted = submit();
  process();
  const auto cancelled = cancel(1);
  const auto while_open = show(1);
  EXPECT_THAT(process(), IsEmpty());
  log.sync();
  const auto while_appended = show(1);
  const auto other_job = show(2);
  EXPECT_THAT(process(), ElementsAre(submitted, other_job));

  submit();
  process();
  log.sync();
  EXPECT_THAT(released(), ElementsAre(cancelled, while_open));
  const auto afterwards = show(1);
  EXPECT_THAT(process(), ElementsAre(afterwards));
  log.sync();
  EXPECT_THAT(released(), testing::Contains(while_appended));
}

TEST_F(SchedulerDriverTest, AStepWithoutActionsIsDeferredUntilItsJobIsShown) {
  store_first_job();
  core::SchedulerStep change;
  core::put(change.writes).mutable_job_status()->set_id(1);
  driver.apply(change);
  EXPECT_FALSE(log.is_writing());
  const auto shown = show(1);
  EXPECT_THAT(process(), IsEmpty());
  log.sync();
  EXPECT_THAT(released(), ElementsAre(shown));
}

}  // namespace
}  // namespace berth::test
