// What the scheduler does differently when it is busy or its cluster is large.

#include "core/scheduler/api/request_keys.hpp"
#include "tests/core/scheduler/scheduler_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;
using ::testing::Not;

class Loaded : public SchedulerFixture {
 protected:
  core::Scheduler::Message from(const std::string& node, pb::Envelope envelope) {
    return {link(node).connection(), link(node).send(std::move(envelope)).envelope};
  }
};

TEST_F(Loaded, RoomThatIsFreedTogetherGoesToTheBestRankedJob) {
  settings.sharing.max_reservations = 0;
  reload();
  join({"a", machine(2)});
  submit(gpu_job(kWhole, 2));
  const auto held = launches("a");
  const auto large = submit(gpu_job(2 * kWhole));
  submit(gpu_job(kWhole));
  deliver_together({from("a", reporting(ended(held.at(0), exited(0)))),
                    from("a", reporting(ended(held.at(1), exited(0))))});
  EXPECT_EQ(only(launches("a")).container().job(), large);
}

TEST_F(Loaded, RoomReservedForAJobThatStartsElsewhereGoesToTheBestRankedAtOnce) {
  join({"a", machine(2)});
  submit(gpu_job(kWhole));
  join({"b", machine(2)});
  submit(gpu_job(2 * kWhole));
  const auto on_b = only(launches("b"));
  const auto reserved = submit(gpu_job(2 * kWhole));
  const auto next = submit(gpu_job(kWhole));
  submit(gpu_job(kWhole / 2));
  ASSERT_EQ(only(store.records("live/reservation/")).reservation().slots(0).node(), "a");
  launches("a");
  finish("b", on_b);
  EXPECT_EQ(only(launches("b")).container().job(), reserved);
  EXPECT_EQ(only(launches("a")).container().job(), next);
}

TEST_F(Loaded, ARequestSeesWhatTheNodesSaidInTheSameBatch) {
  join({"a"});
  const auto first = submit(gpu_job(kWhole));
  const auto held = only(launches("a"));
  const auto client = connect(kAlice);
  deliver_together({{client, submission(gpu_job(kWhole))},
                    {client, waiting_for(first)},
                    from("a", reporting(ended(held, exited(0))))});
  const auto answers = received(client);
  ASSERT_EQ(answers.size(), 2U);
  EXPECT_FALSE(answers[0].submitted().waiting());
  EXPECT_EQ(answers[1].job_view().status().state(), pb::SUCCEEDED);
}

TEST_F(Loaded, ARequestIsDroppedIfItsConnectionHasBecomeANodes) {
  join({"a"});
  const auto job = submit(gpu_job(kWhole));
  const auto connection = connect(kAdmin);
  pb::Envelope hello;
  hello.mutable_node_hello()->set_name("b");
  deliver_together({{connection, waiting_for(job)},
                    {connection, core::Link(connection, 9).send(hello).envelope}});
  finish("a", only(launches("a")));
  EXPECT_THAT(received(connection),
              ElementsAre(testing::Property(&pb::Envelope::has_welcome, true),
                          testing::Property(&pb::Envelope::has_drained_devices, true)));
}

TEST_F(Loaded, TheEnvironmentOfAWaitingJobOutlastsARestart) {
  join({"a"});
  leave("a");
  pb::JobSpec spec = gpu_job(kWhole);
  spec.add_environment("SEED=7");
  submit(spec);
  restart();
  const auto sent = received(join({"a"}));
  ASSERT_EQ(sent.size(), 3U);
  EXPECT_THAT(sent.back().launch().environment(), ElementsAre("SEED=7"));
}

TEST_F(Loaded, InALargeClusterAReasonIsReusedOnlyBriefly) {
  for (int i = 0; i < 300; ++i) join({fmt::format("n{:03}", i)});
  submit(gpu_job(kWhole, 300));
  const auto job = submit(gpu_job(kWhole));
  EXPECT_THAT(why(job), HasSubstr("the most free on any node is 0 gpu"));
  leave("n007");
  EXPECT_THAT(why(job), Not(HasSubstr("offline")));
  pass(300ms);
  EXPECT_THAT(why(job), HasSubstr("n007 is offline"));
}

TEST_F(Loaded, PastTheLimitTheKeysOfTheOldestJobsAreForgottenFirst) {
  std::vector<pb::Record> records = store.live_records();
  for (std::uint64_t job = core::kMaxRequestKeys + 1; job > 0; --job) {
    auto& key = *records.emplace_back().mutable_request_key();
    key.set_key(std::to_string(job));
    key.set_job(job);
  }
  const auto step = must(core::Scheduler::load(settings, make_policy(), records)).on_tick({});
  ASSERT_EQ(step.writes.size(), 1U);
  EXPECT_TRUE(step.writes[0].erase);
  EXPECT_EQ(step.writes[0].record.request_key().key(), "1");
}

}  // namespace
}  // namespace berth::test
