// What applications follow and feed: events, pools, and the pages of listings.

#include "core/repair/restore.hpp"
#include "tests/core/scheduler/scheduler_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;
using testing::SizeIs;

class Following : public SchedulerFixture {
 protected:
  static pb::Envelope reading(std::uint64_t job, std::uint64_t after, bool follow = false) {
    pb::Envelope request;
    request.mutable_read_events()->set_job(job);
    request.mutable_read_events()->set_after(after);
    request.mutable_read_events()->set_follow(follow);
    return request;
  }

  std::vector<std::string> events(std::uint64_t job, std::uint64_t after = 0) {
    std::vector<std::string> lines;
    const pb::Envelope answer = ask(reading(job, after));
    for (const auto& event : answer.event_list().events()) {
      EXPECT_EQ(event.sequence(), ++after);
      lines.push_back(pb::JobEvent::Kind_Name(event.kind()) +
                      (event.has_exit_code() ? fmt::format(" {}", event.exit_code()) : ""));
    }
    return lines;
  }

  std::uint64_t open_pool(std::uint32_t executors) {
    pb::JobSpec spec = gpu_job(kWhole / 2, 0);
    spec.mutable_groups(0)->clear_command();
    spec.mutable_groups(0)->set_executors(1);
    spec.mutable_pool()->set_idle_limit_ms(5000);
    spec.add_executors()->set_count(executors);
    *spec.mutable_executors(0)->mutable_resources() = gpu_job(kWhole).groups(0).resources();
    return submit(spec);
  }

  pb::Envelope feed(std::uint64_t job, const std::vector<std::string>& programs,
                    const std::string& key = "", const core::Caller& caller = kAlice) {
    pb::Envelope request;
    request.mutable_feed()->set_job(job);
    request.mutable_feed()->set_request_key(key);
    request.mutable_feed()->set_close(programs.empty());
    for (const auto& program : programs) request.mutable_feed()->add_tasks()->add_command(program);
    return ask(request, caller);
  }

  /// Ends the tasks that were launched since the last look, and returns their programs.
  std::vector<std::string> run_launched() {
    std::vector<std::string> programs;
    for (const auto& envelope : received(link("a").connection())) {
      if (!envelope.has_launch()) continue;
      programs.push_back(envelope.launch().command(0));
      finish("a", envelope.launch().assignment());
    }
    return programs;
  }
};

TEST_F(Following, EventsTellAJobsLifeInOrderAcrossARestart) {
  join({"a"});
  const auto job = submit(gpu_job(kWhole, 1, 1));
  const auto first = only(launches("a"));
  start("a", first);
  const auto follower = connect(kBob);
  deliver(follower, reading(job, 3, true));
  EXPECT_THAT(received(follower), IsEmpty());
  finish("a", first, exited(3));
  EXPECT_EQ(only(received(follower)).event_list().next(), 5U);

  const auto second = only(launches("a"));
  restart();
  join({"a", machine(1), {ended(second, exited(0))}});
  EXPECT_THAT(events(job),
              ElementsAre("SUBMITTED", "TASK_ASSIGNED", "TASK_STARTED", "TASK_RETRYING 3",
                          "TASK_ASSIGNED", "TASK_ENDED 0", "ENDED 0"));
  EXPECT_THAT(events(job, 4), SizeIs(3));
  EXPECT_TRUE(ask(reading(job, 7, true)).event_list().ended());
}

TEST_F(Following, ManyEventsComeInPagesWithoutAGap) {
  pb::NodeStatus large = machine(1);
  large.set_cpu(5000 * kWhole);
  join({"a", large});
  const auto job = submit(gpu_job(1, 2500));
  const auto first = ask(reading(job, 0)).event_list();
  EXPECT_TRUE(first.more());
  EXPECT_EQ(first.events_size() + std::ssize(events(job, first.next())), 2501);
}

TEST_F(Following, ARestoreReusesNoEventsNumberAndClosesPools) {
  join({"a"});
  const auto pool = open_pool(1);
  feed(pool, {"one", "two", "three"});
  const auto seen = ask(reading(pool, 0)).event_list().next();
  const auto plan = must(core::plan_restore(store.records(), {}, now.wall_ms));
  store = {};
  for (const auto& record : plan.records) store.commit(core::Writes{{record}});
  restart();
  EXPECT_GT(ask(reading(pool, seen + 100)).event_list().next(), seen + 100);
  EXPECT_THAT(events(pool), SizeIs(seen));
  EXPECT_THAT(feed(pool, {"four"}).failure().message(), HasSubstr("it is closed"));
  EXPECT_THAT(store.records("live/queued/"), SizeIs(1));
}

TEST_F(Following, APoolKeepsItsExecutorsBetweenFeedsAndARepeatAddsNothing) {
  join({"a"});
  const auto pool = open_pool(1);
  const auto other = submit(gpu_job(kWhole), kBob);
  EXPECT_EQ(state(pool), pb::RUNNING);
  EXPECT_EQ(feed(pool, {"one"}, "first").fed().first_index(), 0U);
  EXPECT_THAT(run_launched(), ElementsAre("one"));
  EXPECT_THAT(run_launched(), IsEmpty());

  leave("a");
  EXPECT_EQ(feed(pool, {"two", "three", "four"}, "second").fed().first_index(), 1U);
  restart();
  EXPECT_EQ(feed(pool, {"two", "three", "four"}, "second").fed().first_index(), 1U);
  EXPECT_EQ(feed(pool, {"five"}, "", kBob).failure().code(), pb::Failure::DENIED);
  EXPECT_EQ(feed(pool, {""}).failure().code(), pb::Failure::INVALID);
  EXPECT_TRUE(feed(pool, {}).has_fed());
  EXPECT_TRUE(feed(pool, {}).has_fed());
  join({"a"});
  EXPECT_THAT(run_launched(), ElementsAre("two", "three"));
  EXPECT_THAT(run_launched(), ElementsAre("four"));
  EXPECT_EQ(show(pool).status().succeeded(), 4U);
  EXPECT_EQ(state(pool), pb::SUCCEEDED);
  EXPECT_EQ(only(launches("a")).container().job(), other);
  EXPECT_THAT(store.records("live/queued/"), IsEmpty());
}

TEST_F(Following, APoolEndsWhenItIsIdleOrCancelled) {
  join({"a"});
  const auto idle = open_pool(1);
  feed(idle, {"long"});
  pass(6s);
  EXPECT_THAT(run_launched(), ElementsAre("long"));
  pass(3s);
  EXPECT_EQ(state(idle), pb::RUNNING);
  pass(3s);
  EXPECT_EQ(state(idle), pb::SUCCEEDED);

  join({"a"});
  const auto empty = open_pool(1);
  const auto waiting = open_pool(1);
  feed(waiting, {"never"});
  for (const auto pool : {waiting, empty}) {
    cancel(pool);
    EXPECT_EQ(state(pool), pb::CANCELLED);
  }
  EXPECT_THAT(store.records("live/queued/"), IsEmpty());
  EXPECT_THAT(store.records("live/executor/"), IsEmpty());
}

TEST_F(Following, ASearchIsCutIntoPagesOfBoundedWork) {
  join({"a"});
  for (int i = 1; i <= 25; ++i) {
    pb::JobSpec spec = gpu_job(kWhole);
    spec.set_name(i % 10 == 3 ? "ResNet" : "other");
    submit(spec);
  }
  pb::Envelope request;
  pb::ListJobs& wanted = *request.mutable_list_jobs();
  wanted.set_search(" resn  TRAIN ");
  wanted.set_limit(10);
  wanted.set_max_examined(4);
  std::vector<std::uint64_t> found;
  int pages = 0;
  for (bool more = true; more; ++pages) {
    const auto page = ask(request).job_list();
    for (const auto& job : page.jobs()) found.push_back(job.status().id());
    wanted.set_before(page.next_before());
    more = page.more();
  }
  EXPECT_THAT(found, ElementsAre(23, 13, 3));
  EXPECT_EQ(pages, 7);
}

TEST_F(Following, ATokenGivesItsMakersRightsOnlyThroughAnAdminAndOnlyWhileItLasts) {
  join({"a"});
  const auto job = submit(gpu_job(kWhole), kBob);
  pb::Envelope request;
  request.mutable_add_token()->set_digest(std::string(64, 'a'));
  request.mutable_add_token()->set_valid_ms(1000);
  EXPECT_EQ(ask(request).token_list().tokens(0).digest(), "aaaaaaaaaaaa");
  restart();
  request.set_token(std::string(64, 'a'));
  EXPECT_EQ(ask(request, kAdmin).failure().code(), pb::Failure::DENIED);
  request.mutable_cancel()->set_job(job);
  EXPECT_EQ(ask(request, kAdmin).failure().code(), pb::Failure::DENIED);
  request.mutable_get_stats();
  EXPECT_EQ(ask(request, kAdmin).stats().caller().uid(), kAlice.uid);
  EXPECT_EQ(ask(request, kBob).failure().code(), pb::Failure::UNAUTHENTICATED);
  pass(1s);
  EXPECT_EQ(ask(request, kAdmin).failure().code(), pb::Failure::UNAUTHENTICATED);
  request.set_token("");
  EXPECT_EQ(ask(request, kAdmin).failure().code(), pb::Failure::UNAUTHENTICATED);
  pass(61s);
  EXPECT_THAT(store.records("live/token/"), IsEmpty());
}

}  // namespace
}  // namespace berth::test
