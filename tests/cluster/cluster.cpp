#include "tests/cluster/cluster.hpp"

#include <bpf/bpf.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "core/check/invariants.hpp"
#include "native/cgroup/cgroup_layout.hpp"
#include "state/keys.hpp"
#include "state/store.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kPatience(60);
constexpr int kPatienceMs = 60'000;

template <class T>
T or_throw(Expected<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return std::move(*result);
}

std::string content_of(const Fd& file) {
  return read(fmt::format("/proc/self/fd/{}", file.get()));
}

}  // namespace

void eventually(const std::string& what, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline)
      throw std::runtime_error("waited in vain until " + what);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

Words operator+(Words front, const Words& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

std::string program(const std::string& name) {
  return native::sibling_program(name);
}

Ran run(const Words& command) {
  return or_throw(native::run_command(command, 2 * kPatience));
}

std::string read(const std::string& path) {
  return native::read_file(path).value_or("");
}

void write(const std::string& path, const std::string& text) {
  std::ofstream(path) << text;
}

bool exists(const std::string& path) {
  return fs::exists(path);
}

bool is_alive(pid_t pid) {
  return static_cast<bool>(native::open_process(native::identify(pid)));
}

pid_t parent_of(pid_t pid) {
  return native::process_info(pid).value_or(native::ProcessInfo()).parent;
}

void edit_records(const std::string& folder, const std::function<void(pb::Record&)>& edit) {
  const auto store = state::Store::open(folder + "/store");
  ASSERT_TRUE(store);
  core::Writes writes;
  ASSERT_TRUE(state::Store::View(**store).scan(state::kLivePrefix, [&](pb::Record record) {
    edit(core::put(writes) = std::move(record));
    return true;
  }));
  ASSERT_TRUE((*store)->commit(writes));
}

void kill_and_wait(pid_t pid) {
  const auto process = native::open_process(native::identify(pid));
  native::send_signal(process, SIGKILL);
  if (!native::wait_for_exit(process, kPatienceMs))
    throw std::runtime_error("a process would not die");
}

Words lines_of(const std::string& text) {
  const auto lines = native::split(text, '\n');
  return {lines.begin(), lines.end()};
}

std::string own_v1_cgroup(const std::string& controller) {
  const std::string label = fmt::format(":{}:", controller);
  for (const auto& line : lines_of(read("/proc/self/cgroup"))) {
    if (const auto at = line.find(label); at != std::string::npos) {
      return fmt::format("/sys/fs/cgroup/{}{}", controller, line.substr(at + label.size()));
    }
  }
  return {};
}

std::vector<std::uint32_t> device_programs(const std::string& cgroup) {
  const auto folder = or_throw(native::open_file(cgroup, O_RDONLY));
  std::vector<std::uint32_t> ids(64);
  auto count = static_cast<std::uint32_t>(ids.size());
  EXPECT_EQ(::bpf_prog_query(folder.get(), BPF_CGROUP_DEVICE, 0, nullptr, ids.data(), &count), 0);
  ids.resize(count);
  return ids;
}

// ---- Background ----

Background::Background(Words command)
    : out_(or_throw(native::memory_file(""))),
      err_(or_throw(native::memory_file(""))),
      pid_(or_throw(native::spawn({std::move(command), {-1, out_.get(), err_.get()}}))) {}

Background::~Background() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

std::string Background::out() const {
  return content_of(out_);
}

std::string Background::err() const {
  return content_of(err_);
}

int Background::wait() {
  int status = 0;
  eventually("a program ends", [&] { return ::waitpid(pid_, &status, WNOHANG) == pid_; });
  pid_ = 0;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

// ---- Paused ----

Paused::Paused(pid_t pid) : pid_(pid) {
  ::kill(pid, SIGSTOP);
  eventually("it has stopped",
             [&] { return contains(read(fmt::format("/proc/{}/status", pid)), "State:\tT"); });
}

Paused::~Paused() {
  ::kill(pid_, SIGCONT);
}

// ---- Cluster ----

// Not /tmp, which is often mounted nodev.
Cluster::Cluster(std::optional<uid_t> user) : dir_("/var/tmp/berth-test-XXXXXX"), user_(user) {
  if (::mkdtemp(dir_.data()) == nullptr) throw std::runtime_error("cannot make " + dir_);
  ::umask(022);
  ::chmod(dir_.c_str(), 0755);
  if (user && ::chown(dir_.c_str(), *user, *user) != 0)
    throw std::runtime_error("cannot hand over " + dir_);
  // Copies, because other users may be unable to reach the build folder.
  fs::create_directory(file("bin"));
  for (const std::string name :
       {"berth", "berth-scheduler", "berth-node", "berth-shim", "berth-test-probe"}) {
    fs::copy_file(program(name), file("bin/" + name));
  }
}

Cluster::~Cluster() {
  try {
    if (exists(file("scheduler.yaml"))) {
      const auto identity =
          native::Fields::parse("berth-node-identity", read(file("node-1/identity")));
      const Ran down = berth({"down", "--dir", dir_});
      EXPECT_EQ(down.exit_code, 0) << down.err;
      for (const auto& folder :
           native::CgroupLayout::read_from(identity.value_or(native::Fields())).folders()) {
        EXPECT_FALSE(exists(folder)) << folder;
      }
      check_stores();
    }
    if (::testing::Test::HasFailure() || std::uncaught_exceptions() > 0) {
      fmt::print("{}{}", log_of("scheduler"), log_of("node-1"));
    }
    fs::remove_all(dir_);
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
}

void Cluster::check_stores() const {
  for (const std::string daemon : {"scheduler", "node-1"}) {
    const auto store = state::Store::open_read_only(file(daemon + "/store"));
    ASSERT_TRUE(store) << store.error().message;
    const auto records = state::Store::View(**store).records("");
    ASSERT_TRUE(records) << records.error().message;
    EXPECT_THAT(core::find_violations(*records), ::testing::IsEmpty());
  }
}

Words Cluster::cli(std::optional<uid_t> user) const {
  Words command{"env", "-C", dir_, "BERTH_ADDRESS=" + file("berth.sock"), file("bin/berth")};
  if (!user) user = user_;
  if (!user) return command;
  const auto id = std::to_string(*user);
  return Words{"setpriv", "--reuid", id, "--regid", id, "--clear-groups"} + command;
}

std::string Cluster::must(const Words& arguments) const {
  Ran ran = berth(arguments);
  if (ran.exit_code != 0) {
    throw std::runtime_error(fmt::format("berth {} exited with {}: {}", fmt::join(arguments, " "),
                                         ran.exit_code, ran.err));
  }
  return std::move(ran.out);
}

Json Cluster::json(const Words& arguments) const {
  return Json::parse(must(arguments + Words{"--json"}));
}

void Cluster::up(const Words& arguments) const {
  must(Words{"up", "--dir", dir_} + arguments);
}

pid_t Cluster::pid_of(const std::string& daemon) const {
  return std::stoi(read(file(daemon + ".pid")));
}

void Cluster::kill(const std::string& daemon) const {
  kill_and_wait(pid_of(daemon));
}

void Cluster::configure(const std::string& daemon, const std::string& key,
                        const std::string& value) const {
  std::string yaml;
  bool skipping = false;
  for (const auto& line : lines_of(read(file(daemon + ".yaml")))) {
    skipping = line.starts_with(key + ':') || (skipping && line.starts_with(' '));
    if (!skipping) yaml += line + '\n';
  }
  write(file(daemon + ".yaml"), fmt::format("{}{}: {}\n", yaml, key, value));
  kill(daemon);
  up();
}

std::string Cluster::submit(const Words& arguments) const {
  return lines_of(must(Words{"submit"} + arguments)).at(0);
}

Json Cluster::await(const std::string& job, const std::string& state) const {
  Json shown;
  eventually(fmt::format("job {} is {}", job, state), [&] {
    shown = show(job);
    if (shown["state"] != state && !shown["ended_at"].is_null()) {
      throw std::runtime_error(
          fmt::format("job {} should become {}: {}", job, state, shown["tasks"].dump()));
    }
    return shown["state"] == state;
  });
  return shown["tasks"][0];
}

std::string Cluster::submit_held(const Words& flags) const {
  return submit(flags +
                Words{"--", "sh", "-c",
                      "echo $BERTH_JOB_ID.$BERTH_ATTEMPT >> starts; gate=gate-$BERTH_JOB_ID; "
                      "[ -p $gate ] || mkfifo $gate; read code < $gate; exit $code"});
}

void Cluster::release(const std::string& job, int code) const {
  eventually(fmt::format("job {} waits at its gate", job), [&] {
    const auto gate = native::open_file(file("gate-" + job), O_WRONLY | O_NONBLOCK);
    return gate && native::write_all(gate->get(), fmt::format("{}\n", code));
  });
}

Words Cluster::device_files() const {
  Words paths;
  for (const auto& entry : fs::directory_iterator(file("devices"))) paths.push_back(entry.path());
  std::ranges::sort(paths);
  return paths;
}

Words Cluster::openable_in(const std::string& cgroup) const {
  const Ran ran = run(
      Words{"sh", "-c", R"(echo $$ > "$0/cgroup.procs" && exec "$@")", cgroup, probe(), "open"} +
      device_files());
  if (ran.exit_code != 0) throw std::runtime_error("the probe failed: " + ran.err);
  return lines_of(ran.out);
}

Json Cluster::device(const std::string& id) const {
  for (const auto& listed : json({"devices"})) {
    if (listed["id"] == id) return listed;
  }
  throw std::runtime_error("there is no device " + id);
}

// ---- OnEachBackend ----

void OnEachBackend::SetUp() {
  BERTH_NEEDS_ROOT();
  const bool mounted = GetParam() == "v1"
                           ? !own_v1_cgroup("devices").empty()
                           : read("/proc/self/mounts").find(" cgroup2 ") != std::string::npos;
  if (!mounted) GTEST_SKIP() << "this kernel has no cgroup " << GetParam() << " for devices";
  cluster_.up({"--demo-gpus", "8"});
  cluster_.configure("node-1", "isolation", "cgroup-" + GetParam());
  ASSERT_EQ(cluster_.json({"nodes"})[0]["isolation"], "cgroup-" + GetParam());
}

void OnEachBackend::remove_device_rules(const std::string& cgroup) {
  if (GetParam() == "v1") {
    // The kernel refuses this for a moment after a child cgroup has gone.
    eventually("the rules are gone",
               [&] { return native::write_setting(cgroup + "/devices.allow", "a").has_value(); });
    return;
  }
  const auto folder = or_throw(native::open_file(cgroup, O_RDONLY));
  for (const auto id : device_programs(cgroup)) {
    const Fd attached(::bpf_prog_get_fd_by_id(id));
    ASSERT_EQ(::bpf_prog_detach2(attached.get(), folder.get(), BPF_CGROUP_DEVICE), 0);
  }
}

}  // namespace berth::test
