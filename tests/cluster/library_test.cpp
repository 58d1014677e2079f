// The public C++ library against real daemons.

#include <poll.h>
#include <sys/socket.h>

#include <cmath>
#include <csignal>
#include <future>

#include "client/client.hpp"
#include "client/include/berth/client.hpp"
#include "native/sys/users.hpp"
#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

using Code = Error::Code;
using Kind = Event::Kind;
constexpr Milliseconds kPatience = std::chrono::minutes(1);

template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return std::move(*result);
}

template <class T>
void expect_error(const Result<T>& result, Code code, const std::string& cause) {
  ASSERT_FALSE(result) << cause;
  EXPECT_EQ(result.error().code, code) << cause;
  EXPECT_THAT(result.error().message, HasSubstr(cause));
}

JobRequest job_of(const Words& command) {
  JobRequest request;
  request.command = command;
  request.resources.cpu = 0.25;
  return request;
}

PoolRequest pool_on_gpus(std::uint32_t gpus) {
  PoolRequest request;
  request.executors = gpus;
  request.executor_resources.gpu = 1;
  return request;
}

/// Hands on every request, but hangs up in place of the first answer to each that writes.
class LossyProxy {
 public:
  LossyProxy(const std::string& path, std::string scheduler)
      : scheduler_(std::move(scheduler)),
        listener_(net::listen_at(path).value()),
        acceptor_(std::async(std::launch::async, [this] { accept(); })) {}
  LossyProxy(const LossyProxy&) = delete;
  LossyProxy& operator=(const LossyProxy&) = delete;
  ~LossyProxy() { ::shutdown(listener_.get(), SHUT_RDWR); }

  std::size_t cuts() {
    const std::scoped_lock lock(mutex_);
    return seen_.size();
  }

 private:
  void accept() {
    std::vector<std::future<void>> servers;
    pollfd ready{listener_.get(), POLLIN, 0};
    while (::poll(&ready, 1, -1) == 1 && ready.revents == POLLIN) {
      Fd peer(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
      servers.push_back(std::async(std::launch::async, &LossyProxy::serve, this, std::move(peer)));
    }
  }

  void serve(Fd peer) {
    const net::Connection connection{std::move(peer)};
    client::Client scheduler(scheduler_);
    net::FrameReader reader;
    std::array<char, 4096> buffer{};
    while (const std::size_t size = connection.read(buffer).bytes) {
      reader.feed({buffer.data(), size});
      const auto request = reader.next().value();
      if (!request) continue;
      const pb::Envelope answer = scheduler.call(*request, std::nullopt).value();
      const std::scoped_lock lock(mutex_);
      const bool writes = request->has_submit() || request->has_feed();
      if (writes && seen_.insert(request->SerializeAsString()).second) return;
      EXPECT_FALSE(connection.write(net::encode_frame(answer)).closed());
    }
  }

  std::string scheduler_;
  std::mutex mutex_;
  std::set<std::string> seen_;
  Fd listener_;
  std::future<void> acceptor_;
};

class Library : public ::testing::Test {
 protected:
  Library() : client_(start()) {}

  Client start() {
    cluster_.up({"--demo-gpus", "2", "--cpus", "4"});
    return must(Client::connect({cluster_.file("berth.sock"), "", kPatience}));
  }

  void restart_scheduler() {
    cluster_.kill("scheduler");
    cluster_.up();
  }

  double free_gpus() {
    double free = 0;
    for (const DeviceInfo& device : must(client_.devices())) free += device.free;
    return free;
  }

  void await_event(JobId job, Kind kind) {
    EventStream events = must(client_.events(job));
    while (must(events.next(kPatience)).value_or(Event{.kind = kind}).kind != kind) {
    }
  }

  Cluster cluster_;
  Client client_;
};

TEST_F(Library, RunsAJobInItsSurroundingsAndReadsAllAttempts) {
  JobRequest request = job_of(
      {"sh", "-c", "echo $BERTH_ATTEMPT $MINE $PWD >&2; echo $BERTH_RESOURCES; seq 99999; exit 3"});
  request.resources.gpu = 0.29;
  request.environment = {{"MINE", "set"}};
  request.working_dir = "/var";
  request.retries = 1;
  const JobId job = must(client_.submit(request)).id;
  const Logs logs = must(client_.logs(job, {.follow = true}));
  EXPECT_EQ(logs.err, "1 set /var\n2 set /var\n");
  EXPECT_THAT(logs.out.substr(0, 200), HasSubstr("\"share\":0.29}"));
  EXPECT_EQ(lines_of(logs.out).size(), 200'000U);
  EXPECT_EQ(must(client_.logs(job, {.attempt = 2})).err, "2 set /var\n");

  EXPECT_EQ(must(client_.wait(job)).exit_code, 3);
  const TaskInfo task = must(client_.show(job)).tasks.at(0);
  EXPECT_EQ(std::tie(task.state, task.attempt, task.node), std::tuple(State::failed, 2U, "node-1"));
}

TEST_F(Library, FollowsEventsAcrossKillsAndResumes) {
  JobRequest request = job_of({"true"});
  request.tasks = 60;
  const JobId job = must(client_.submit(request)).id;
  EventStream events = must(client_.events(job));
  std::multiset<std::uint32_t> ended;
  std::uint64_t count = 0;
  while (const auto event = must(events.next(kPatience))) {
    ASSERT_EQ(event->sequence, ++count);
    if (event->kind == Kind::task_ended) ended.insert(event->index.value_or(0));
    if (count == 1 || count == 70) restart_scheduler();
    if (count == 100) events = must(client_.events(job, events.position()));
  }
  EXPECT_EQ(count, 2 + (3 * 60U));
  for (std::uint32_t index = 0; index < 60; ++index) EXPECT_EQ(ended.count(index), 1U);
}

TEST_F(Library, KeepsTimeoutsWhileTheSchedulerIsAwayAndCancels) {
  const JobId job = must(client_.submit(job_of({"sleep", "600"}), "key")).id;
  await_event(job, Kind::task_started);
  expect_error(client_.wait(job, Milliseconds(0)), Code::timed_out, "timeout");
  auto waiting = std::async(std::launch::async,
                            [job, own = client_]() mutable { return must(own.wait(job)).state; });
  cluster_.kill("scheduler");
  expect_error(client_.wait(job, Milliseconds(50)), Code::timed_out, "timeout");
  expect_error(Client::connect({client_.address()}), Code::unavailable, "berth up");
  cluster_.up();
  EXPECT_EQ(must(client_.submit(job_of({"sleep", "600"}), "key")).id, job);
  EXPECT_TRUE(must(client_.cancel(job)).cancel_requested);
  EXPECT_EQ(waiting.get(), State::cancelled);
}

TEST_F(Library, MakesOneJobAndOneTaskDespiteALostAnswer) {
  LossyProxy proxy(cluster_.file("lossy.sock"), client_.address());
  Client lossy = must(Client::connect({cluster_.file("lossy.sock")}));
  EXPECT_EQ(must(lossy.submit(job_of({"true"}))).id, 1U);
  Pool pool = must(lossy.open_pool({}));
  for (const std::uint32_t index : {0U, 1U}) EXPECT_EQ(must(pool.feed({Command{{"true"}}})), index);
  must(pool.close());
  EXPECT_EQ(proxy.cuts(), 5U);
  EXPECT_EQ(must(client_.wait(2)).task_count, 2U);
  expect_error(client_.show(3), Code::not_found, "no job 3");
}

TEST_F(Library, HoldsExecutorsBetweenFeedsUntilThePoolIsDestroyed) {
  std::optional<Pool> pool = must(client_.open_pool(pool_on_gpus(2)));
  const JobId job = pool->id();
  EXPECT_EQ(must(pool->wait(must(pool->feed({Command{{"false"}}})))).exit_code, 1);
  restart_scheduler();
  EXPECT_EQ(free_gpus(), 0);
  EXPECT_EQ(must(pool->feed({{{"printenv", "OWN"}, {{"OWN", "mine"}}}})), 1U);
  std::vector<State> states;
  while (const auto task = must(pool->next(kPatience))) states.push_back(task->state);
  EXPECT_EQ(states, (std::vector{State::failed, State::succeeded}));
  EXPECT_EQ(must(client_.logs(job, {.task = 1})).out, "mine\n");
  EXPECT_EQ(must(client_.show(job)).executors, 2U);

  pool.reset();
  EXPECT_EQ(must(client_.wait(job, kPatience)).state, State::failed);
  EXPECT_EQ(free_gpus(), 2);
  Pool again = must(client_.attach_pool(job));
  EXPECT_EQ(must(again.wait(1)).state, State::succeeded);
  expect_error(again.wait(2), Code::not_found, "no task 2");
  expect_error(again.feed({Command{{"true"}}}), Code::invalid, "closed");
}

TEST_F(Library, EndsAPoolThatIsIdleOrCancelled) {
  Pool busy = must(client_.open_pool(pool_on_gpus(1)));
  must(busy.feed(std::vector<Command>(2, Command{{"sleep", "600"}})));
  PoolRequest request = pool_on_gpus(1);
  request.idle_limit = Milliseconds(1);
  const Pool idle = must(client_.open_pool(request));
  EXPECT_EQ(must(client_.wait(idle.id(), kPatience)).state, State::succeeded);

  expect_error(busy.wait(1, Milliseconds(0)), Code::timed_out, "timeout");
  must(client_.cancel(busy.id()));
  const TaskInfo never_begun = must(busy.wait(1, kPatience));
  EXPECT_EQ(std::tie(never_begun.state, never_begun.attempt), std::tuple(State::cancelled, 0U));
  EXPECT_EQ(free_gpus(), 2);
}

TEST_F(Library, StagesFilesAndGivesInputThroughARestart) {
  JobRequest request = job_of({"./bin/count"});
  request.files = {{"bin/count", "#!/bin/sh\ncat label; wc -c\n", true}, {"label", "bytes: "}};
  request.input = true;
  const JobId job = must(client_.submit(request)).id;
  Input input = client_.input(job);
  EXPECT_TRUE(must(input.write(std::string(200'000, 'x'))));
  restart_scheduler();
  EXPECT_TRUE(must(input.write("more")));
  must(input.close());
  expect_error(input.write("late"), Code::invalid, "closed");
  EXPECT_EQ(must(client_.logs(job, {.follow = true})).out, "bytes: 200004\n");
}

TEST_F(Library, AJobThatTookInputIsNotRetriedWithoutIt) {
  JobRequest request = job_of({"sh", "-c", "cat; exit 1"});
  request.input = true;
  request.retries = 2;
  const JobId job = must(client_.submit(request)).id;
  Input input = client_.input(job);
  must(input.write("once"));
  must(input.close());
  EXPECT_THAT(must(client_.wait(job)).reason, HasSubstr("cannot be read a second time"));
  EXPECT_EQ(must(client_.logs(job)).out, "once");
}

TEST_F(Library, RepeatsAndClosesTheInputOfEveryAttempt) {
  JobRequest request = job_of({"sh", "-c", "cat; exit 1"});
  request.input = true;
  request.retries = 2;
  const JobId job = must(client_.submit(request)).id;
  Input input = client_.input(job);
  input.recall_from([](std::uint64_t offset) { return std::string("once").substr(offset); }, 4);
  must(input.write("once"));
  must(input.close_for_good());
  std::vector<std::uint32_t> attempts;
  const auto note = [&](std::uint32_t attempt, const auto& /*loss*/) {
    attempts.push_back(attempt);
  };
  EXPECT_EQ(must(client_.logs(job, {.follow = true, .after_attempt = note})).out, "onceonceonce");
  EXPECT_THAT(attempts, testing::ElementsAre(1, 2, 3));
}

TEST_F(Library, RunsProcessesInATaskAndHangsUpOnThem) {
  const JobId job = must(client_.submit(job_of({"sleep", "600"}))).id;
  await_event(job, Kind::task_started);
  std::string output;
  const auto collect = [&](std::string_view out, std::string_view /*err*/) {
    output += out;
    return true;
  };
  Process shell = must(client_.exec(
      job, {.command = {{"sh", "-c", "read line; stty size; echo $A; exit 3"}, {{"A", "own"}}},
            .terminal = Window{}}));
  Input keys = shell.input();
  must(keys.resize({40, 120}));
  must(keys.write("\r"));
  EXPECT_EQ(must(shell.stream_output(collect)), 3);
  EXPECT_EQ(output, "\r\n40 120\r\nown\r\n");

  Process sleeper = must(client_.exec(job, {{{"sleep", "600"}}}));
  expect_error(sleeper.signal(999), Code::invalid, "no signal 999");
  must(sleeper.signal(SIGTERM));
  EXPECT_EQ(must(sleeper.stream_output(collect)), 128 + SIGTERM);

  output.clear();
  Process echo = must(client_.exec(job, {.command = {{"cat"}}, .input = true}));
  for (const char* word : {"one", "another"}) {
    must(echo.input().write(word));
    must(echo.stream_output([&](auto out, auto err) { return !collect(out, err); }));
  }
  EXPECT_EQ(output, "oneanother");
  auto reader = std::async(std::launch::async, [&] { return must(echo.stream_output(collect)); });
  must(echo.hang_up());
  EXPECT_EQ(reader.get(), std::nullopt);

  // More than a task runs at once, were they left.
  for (int i = 0; i < 20; ++i) must(client_.exec(job, {{{"sleep", "600"}}}));
  must(client_.interrupt(job));
  EXPECT_EQ(must(client_.wait(job)).exit_code, 128 + SIGINT);
  expect_error(client_.exec(job, {{{"true"}}}), Code::invalid, "not running");
}

TEST_F(Library, HoldsAndReleasesAndOffersTheWholeProtocol) {
  pb::Drain drain;
  drain.set_node("node-1");
  ASSERT_TRUE(client_.protocol().drain(drain));
  const JobId job = must(client_.submit(job_of({"true"}))).id;
  EXPECT_TRUE(must(client_.hold(job)).held);
  drain.set_resume(true);
  ASSERT_TRUE(client_.protocol().drain(drain));
  EXPECT_EQ(must(client_.show(job)).state, State::pending);
  EXPECT_FALSE(must(client_.release(job)).held);
  EXPECT_EQ(must(client_.wait(job)).state, State::succeeded);
  expect_error(Client({cluster_.file("none.sock")}).show(job), Code::unavailable, "not running");
}

TEST_F(Library, NamesTheCauseOfBadInput) {
  const auto submit = [&](const auto& spoil) {
    JobRequest request = job_of({"true"});
    spoil(request);
    return client_.submit(request);
  };
  expect_error(client_.submit({}), Code::invalid, "no command");
  for (const double gpu : {-1.0, 1e-5, 1e300, std::nan("")})
    expect_error(submit([&](auto& job) { job.resources.gpu = gpu; }), Code::invalid, "gpu must");
  expect_error(submit([](auto& job) { job.resources.gpu = 3; }), Code::never_fits, "gpu");
  expect_error(submit([](auto& job) { job.resources = {.fpga = 1, .fpga_model = "U250"}; }),
               Code::never_fits, "U250");
  expect_error(submit([](auto& job) { job.tasks = 0; }), Code::invalid, "one task");
  expect_error(submit([](auto& job) { job.queue = "\xff"; }), Code::invalid, "queue");
  expect_error(submit([](auto& job) { job.environment["A=B"]; }), Code::invalid, "variable");
  expect_error(submit([](auto& job) { job.name.resize(17 << 20); }), Code::limit, "16M");
  expect_error(client_.events(9), Code::not_found, "no job 9");
  const JobId job = must(client_.submit(job_of({"true"}))).id;
  expect_error(client_.logs(job, {.task = 1}), Code::not_found, "no task 1");
  expect_error(client_.attach_pool(job), Code::invalid, "no pool");
}

TEST_F(Library, SpeaksMutualTls) {
  const std::string me = native::find_account(::geteuid()).value_or(native::Account()).name;
  if (me.empty()) GTEST_SKIP() << "needs a user with an account";
  // Tests run side by side, so each takes a loopback address of its own.
  const auto pid = static_cast<unsigned>(::getpid());
  const auto address =
      fmt::format("127.{}.{}.{}:17470", 1 + (pid >> 16U), (pid >> 8U) & 0xffU, pid & 0xffU);
  for (const std::string authority : {"ca", "other"}) {
    cluster_.must({"cert", "init", "--dir", authority});
    cluster_.must({"cert", "user", me, "--out", authority + ".pem", "--dir", authority});
  }
  cluster_.configure("scheduler", "certificate", "ca/scheduler.pem\nlisten: " + address);

  Client remote = must(Client::connect({address, cluster_.file("ca.pem")}));
  Pool pool = must(remote.open_pool(pool_on_gpus(1)));
  restart_scheduler();
  EXPECT_EQ(must(pool.wait(must(pool.feed({Command{{"true"}}})), kPatience)).exit_code, 0);
  expect_error(Client::connect({address, cluster_.file("other.pem")}), Code::denied, "authority");
  expect_error(Client::connect({address, cluster_.file("none.pem")}), Code::denied, "none.pem");
}

}  // namespace
}  // namespace berth::test
