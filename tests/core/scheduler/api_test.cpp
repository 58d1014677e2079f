// The table of requests, and what the scheduler keeps for its clients.

#include "core/scheduler/explain/wait_text.hpp"
#include "tests/core/scheduler/parts_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;

class Requests : public PartsFixture {
 protected:
  /// Gives the names of the messages that get this refusal, with no field set in them.
  std::set<std::string> refused_with(const core::Caller& caller, const std::string& words) {
    parts.api.connect(core::ConnectionId{1}, caller);
    std::set<std::string> names;
    const auto& bodies = *pb::Envelope::descriptor()->FindOneofByName("body");
    for (int i = 0; i < bodies.field_count(); ++i) {
      pb::Envelope request;
      request.set_protocol(pb::PROTOCOL_CURRENT);
      request.GetReflection()->MutableMessage(&request, bodies.field(i));
      parts.api.handle(core::ConnectionId{1}, request);
      for (const auto& send : actions_of<core::Send>(next_event())) {
        if (send.envelope.failure().message().find(words) != std::string::npos)
          names.insert(bodies.field(i)->name());
      }
    }
    return names;
  }
};

TEST_F(Requests, ThoseThatChangeTheClusterAreForAdmins) {
  EXPECT_THAT(refused_with(kAlice, "only an admin"),
              ElementsAre("backup", "drain", "label", "reload", "remove_node"));
  EXPECT_THAT(refused_with(kAdmin, "only an admin"), IsEmpty());
}

TEST_F(Requests, AMessageThatIsNotInTheTableIsRefused) {
  EXPECT_THAT(refused_with(kAdmin, "does not know the request"),
              testing::IsSupersetOf({"launch", "container_report", "job_view", "failure"}));
}

TEST_F(Requests, NoneWritesWhileTheStoreCannotBeWritten) {
  parts.cluster.set_disk(core::Disk::unwritable);
  EXPECT_THAT(refused_with(kAdmin, "disk is full"),
              ElementsAre("add_token", "backup", "cancel", "drain", "feed", "hold_job", "label",
                          "release", "reload", "remove_node", "revoke_token"));
}

TEST_F(Requests, AKeyStandsForOneBodyUntilItExpires) {
  const auto key = must(core::RequestKeys::key_of(kAlice, "k"));
  parts.request_keys.remember(key, {.job = core::JobId{3}, .body_hash = 1});
  EXPECT_EQ(must(must(parts.request_keys.find(key, 1))).job, core::JobId{3});
  EXPECT_EQ(failure_of(parts.request_keys.find(key, 2)).code, Failure::Code::invalid);
  EXPECT_FALSE(parts.request_keys.contains(must(core::RequestKeys::key_of(kBob, "k"))));
  EXPECT_FALSE(
      parts.request_keys.contains(must(core::RequestKeys::key_of(kAlice, "k", core::JobId{3}))));
  next_event(16min);
  parts.request_keys.expire();
  EXPECT_FALSE(parts.request_keys.contains(key));
  EXPECT_TRUE(only(next_event().writes).erase);
}

TEST_F(Requests, AParkedOneGoesWithItsConnection) {
  for (const std::uint64_t connection : {1, 1, 2}) {
    core::Query query{core::ConnectionId{connection}, kAlice};
    must(parts.parked.park(query, core::JobId{5}));
  }
  const std::string user = core::label_of(core::user_of(kAlice));
  EXPECT_GT(parts.parked.bytes_of(user), 0);
  parts.api.disconnect(core::ConnectionId{1});
  EXPECT_EQ(only(parts.parked.take(core::JobId{5})).connection, core::ConnectionId{2});
  EXPECT_FALSE(parts.parked.has_any_of(core::ConnectionId{2}));
  EXPECT_EQ(parts.parked.bytes_of(user), 0);
}

using WaitReasons = PartsFixture;

TEST_F(WaitReasons, GivesTheCauseAsData) {
  add_node("a", 2);
  const auto started = add_job(1);
  const auto large = add_job(2);
  const auto huge = add_job(3);
  run_passes();
  core::Explainer explainer(parts.explanations);
  const auto reason = [&](core::JobId id) { return explainer.reason_for(parts.jobs.at(id)); };
  EXPECT_EQ(std::get<core::wait::Starting>(reason(started).cause).node, "a");
  const auto no_room = std::get<core::wait::NoRoom>(reason(large).cause);
  EXPECT_THAT(std::get<core::wait::OwnReservation>(no_room.prospect).nodes, ElementsAre("a"));
  EXPECT_TRUE(reason(huge).is_never());
}

TEST_F(WaitReasons, TellsOtherUsersNothingOfANodesNote) {
  const core::WaitReason reason{core::wait::Starting{"a", "fetching secret:latest"}};
  EXPECT_EQ(core::describe(reason, {}), "fetching secret:latest");
  EXPECT_EQ(core::describe_publicly(reason, {}, {}), "starting on a");
}

}  // namespace
}  // namespace berth::test
