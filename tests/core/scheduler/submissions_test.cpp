// What a submission is checked against: the outcomes of earlier jobs, and earlier requests.

#include "core/scheduler/api/parked_requests.hpp"
#include "core/scheduler/api/request_hash.hpp"
#include "core/scheduler/api/request_keys.hpp"
#include "tests/core/scheduler/sharing_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;

/// Job 1 has succeeded and job 2 has failed.
class Outcomes : public SharingFixture {
 protected:
  Outcomes() {
    add_node("a", 0);
    end_all(run("{}"));
    end(only(of(run("{}"))), exited(1));
  }

  void forget(std::initializer_list<std::string_view> prefixes) {
    core::Writes writes;
    for (const auto prefix : prefixes) {
      for (auto& record : store.records(prefix)) core::erase(writes) = std::move(record);
    }
    store.commit(writes);
  }
};

TEST_F(Outcomes, TheyOutliveTheHistory) {
  forget({"done/", "job/"});
  EXPECT_THAT(of(run("{after_ok: 1, after_any: 2}")), SizeIs(1));
  EXPECT_EQ(why(run("after_ok: 2")), "cancelled, because it comes after job 2, which failed");
}

TEST_F(Outcomes, AnUnknownOneIsRefusedAndTakesNoId) {
  forget({"done/", "job/", state::kOutcomePrefix});
  for (const char* job : {"after_ok: 1", "after_any: 1"})
    EXPECT_THAT(refusal(job),
                HasSubstr("job 1, and the scheduler has no record of how that ended"));
  EXPECT_EQ(run("{}"), 3U);
}

TEST_F(Outcomes, AFailedReadCancelsNobody) {
  holds_lookups = true;
  deliver(connect(kAlice), submission(must(parse_job("after_ok: 1"))));
  deliver_lookup();
  std::get<core::JobEnded>(late_lookups.at(0)).status = fail("bad sector");
  deliver_lookup();
  EXPECT_EQ(why(3), "waits for job 1 to end");
  holds_lookups = false;
  wait(10s);
  EXPECT_THAT(of(3), SizeIs(1));
}

TEST_F(Outcomes, ARepeatDuringTheReadMakesNoSecondJob) {
  holds_lookups = true;
  pb::Envelope request = submission(must(parse_job("after_ok: 1")));
  request.mutable_submit()->set_request_key("key");
  const auto client = connect(kAlice);
  for (int i = 0; i < 2; ++i) deliver(client, request);
  while (!late_lookups.empty()) deliver_lookup();
  const auto replies = received(client);
  ASSERT_THAT(replies, SizeIs(2));
  for (const auto& reply : replies) EXPECT_EQ(reply.submitted().job(), 3U);
}

/// Job 1 was submitted with a key.
class RequestKeys : public SharingFixture {
 protected:
  RequestKeys() {
    add_node("a", 1);
    pb::Submit& submit = *first.mutable_submit();
    submit.set_request_key("key");
    for (const char* entry : {"HOME=/home/a", "RATE=1", "SEED=2"})
      submit.mutable_spec()->add_environment(entry);
    submit.mutable_spec()->add_inherited("HOME");
    submit.mutable_spec()->mutable_groups(0)->set_command(0, "/bin/sh");
    submit.mutable_spec()->mutable_groups(0)->add_files()->set_target("job.sh");
    pb::StagedFile& file = *submit.add_files();
    file.set_path("job.sh");
    file.set_content("echo one");
    file.add_groups(0);
    EXPECT_EQ(ask(first).submitted().job(), 1U) << ask(first).failure().message();
  }

  pb::Envelope repeat(const std::function<void(pb::Submit&, pb::JobSpec&)>& change) {
    pb::Envelope request = first;
    change(*request.mutable_submit(), *request.mutable_submit()->mutable_spec());
    return ask(request);
  }

  pb::Envelope first = submission(gpu_job(kWhole));
};

TEST_F(RequestKeys, AnotherBodyIsRefusedAlsoAfterARestart) {
  restart();
  for (const auto& reply :
       {repeat([](auto&, pb::JobSpec&spec) { spec.mutable_groups(0)->add_command("two"); }),
        repeat([](auto&, pb::JobSpec&spec) { spec.set_environment(1, "RATE=2"); }),
        repeat([](auto&, pb::JobSpec&spec) { spec.set_working_dir("/other"); }),
        repeat(
            [](pb::Submit&submit, auto&) { submit.mutable_files(0)->set_content("echo two"); })}) {
    EXPECT_EQ(reply.failure().code(), pb::Failure::INVALID);
    EXPECT_THAT(reply.failure().message(), HasSubstr("another request, for job 1"));
  }
  EXPECT_EQ(ask(first).submitted().job(), 1U);
  EXPECT_EQ(run("{}"), 2U);
}

TEST_F(RequestKeys, ARepeatFromAnotherProcessMatches) {
  const auto reply = repeat([](pb::Submit& submit, pb::JobSpec& spec) {
    spec.clear_environment();
    for (const char* entry : {"SEED=2", "SHLVL=3", "HOME=/other", "RATE=1"})
      spec.add_environment(entry);
    spec.set_inherited(0, "SHLVL");
    spec.add_inherited("HOME");
    spec.add_limits()->set_name("nofile");
    spec.set_umask(077);
    spec.mutable_groups(0)->set_command(0, "/bin/bash");
    submit.set_queue_anyway(true);
  });
  EXPECT_EQ(reply.submitted().job(), 1U) << reply.failure().message();
}

TEST_F(RequestKeys, AKeyFromAnEarlierReleaseMatchesAnyBody) {
  core::Writes writes;
  core::put(writes) = only(store.records("live/request/"));
  writes.back().record.mutable_request_key()->clear_body_hash();
  store.commit(writes);
  restart();
  EXPECT_EQ(repeat([](auto&, pb::JobSpec& spec) { spec.set_retries(3); }).submitted().job(), 1U);
}

TEST_F(RequestKeys, AFeedWithOtherTasksIsRefused) {
  pb::JobSpec spec = gpu_job(0, 0);
  spec.mutable_groups(0)->clear_command();
  spec.mutable_pool();
  pb::Envelope request;
  request.mutable_feed()->set_job(submit(spec));
  request.mutable_feed()->set_request_key("key");
  request.mutable_feed()->add_tasks()->add_command("one");
  ASSERT_TRUE(ask(request).has_fed());
  restart();
  EXPECT_TRUE(ask(request).has_fed());
  request.mutable_feed()->mutable_tasks(0)->set_command(0, "two");
  EXPECT_THAT(ask(request).failure().message(), HasSubstr("another request"));
  EXPECT_THAT(show(2).tasks(), SizeIs(1));
}

TEST_F(RequestKeys, TheUserWithTheMostLosesTheOldest) {
  using namespace std::string_literals;
  std::vector<pb::Record> records = store.live_records();
  const auto add = [&](std::uint64_t job, const std::string& text) {
    auto& key = *records.emplace_back().mutable_request_key();
    key.set_uid(core::kNoUid);
    key.set_key(text);
    key.set_job(job);
  };
  add(2, "modest\0key"s);
  add(3, "\0feed 3\0greedy\0key"s);
  for (std::uint64_t job = 4; job <= core::kMaxRequestKeys + 1; ++job)
    add(job, "greedy\0"s + std::to_string(job));
  const auto step = must(core::Scheduler::load(settings, make_policy(), records)).on_tick({});
  EXPECT_EQ(only(step.writes).record.request_key().key(), "\0feed 3\0greedy\0key"s);
}

/// A repeat may reach the next release, which has only the stored hash to go by.
TEST_F(RequestKeys, TheHashStaysTheSame) {
  EXPECT_EQ(core::hash_of(*first.mutable_submit()), 1088520099067056811U);
}

/// Job 1 takes input, and is held.
class WaitingRequests : public SharingFixture {
 protected:
  WaitingRequests() {
    add_node("a", 0);
    pb::JobSpec spec = must(parse_job("hold: true"));
    spec.mutable_console();
    submit(spec);
  }

  static pb::Envelope input(std::size_t bytes) {
    pb::Envelope request;
    *request.mutable_send_input()->mutable_container() = core::to_ref(container("1.0.0.1"));
    request.mutable_send_input()->set_bytes(std::string(bytes, 'x'));
    return request;
  }
};

TEST_F(WaitingRequests, InputThatWouldBeRefusedDoesNotWait) {
  EXPECT_THAT(ask(input(65537)).failure().message(), HasSubstr("pieces of at most 65536"));
  EXPECT_EQ(ask(input(1), kBob).failure().code(), pb::Failure::DENIED);
}

TEST_F(WaitingRequests, TheyAreChargedToTheirUserUntilTheyGo) {
  const auto fill = [&](core::ConnectionId client) {
    std::size_t parked = 0;
    for (; parked <= core::kMaxParkedBytes; parked += 65536) {
      deliver(client, input(65536));
      if (const auto replies = received(client); !replies.empty()) {
        EXPECT_EQ(only(replies).failure().code(), pb::Failure::LIMIT);
        break;
      }
    }
    return parked;
  };
  const auto first = connect(kAlice);
  const std::size_t taken = fill(first);
  EXPECT_GT(taken, core::kMaxParkedBytes / 10 * 9);
  EXPECT_LE(taken, core::kMaxParkedBytes);
  const auto other = connect(kBob);
  deliver(other, waiting_for(1));
  EXPECT_THAT(received(other), IsEmpty());
  scheduler.on_disconnected(first, now);
  EXPECT_EQ(fill(connect(kAlice)), taken);
}

class PoolQueues : public SharingFixture {};

TEST_F(PoolQueues, TheyCountAgainstTheirUsersLimitAlsoAfterARestart) {
  add_node("a", 0);
  settings.max_pending_bytes = kMiB;
  reload();
  pb::JobSpec spec = gpu_job(0, 0);
  spec.mutable_groups(0)->clear_command();
  spec.mutable_pool();
  spec.set_hold(true);
  const auto feed = [&](std::uint64_t pool, const core::Caller& caller) {
    pb::Envelope request;
    request.mutable_feed()->set_job(pool);
    for (int i = 0; i < 10; ++i)
      request.mutable_feed()->add_tasks()->add_command(std::string(60'000, 'x'));
    return ask(request, caller);
  };
  const auto first = submit(spec);
  const auto second = submit(spec);
  EXPECT_TRUE(feed(first, kAlice).has_fed());
  EXPECT_THAT(feed(second, kAlice).failure().message(), HasSubstr("have reached the limit of 1M"));
  EXPECT_TRUE(feed(submit(spec, kBob), kBob).has_fed());
  restart();
  EXPECT_EQ(feed(second, kAlice).failure().code(), pb::Failure::LIMIT);
  cancel(first);
  EXPECT_TRUE(feed(second, kAlice).has_fed());
}

}  // namespace
}  // namespace berth::test
