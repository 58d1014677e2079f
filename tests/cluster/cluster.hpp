#pragma once

// A real cluster in a temporary folder, driven through its programs as a user would.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "native/sys/process.hpp"
#include "native/sys/spawn.hpp"
#include "proto/records.pb.h"

namespace berth::test {

using Json = nlohmann::json;
using Words = std::vector<std::string>;
using Ran = native::CommandOutput;
using ::testing::HasSubstr;

inline constexpr uid_t kNobody = 65534;

/// Waits for a condition. Not reaching it in a minute throws, which fails the test.
void eventually(const std::string& what, const std::function<bool()>& condition);

Words operator+(Words front, const Words& back);
std::string program(const std::string& name);
Ran run(const Words& command);
std::string read(const std::string& path);
void write(const std::string& path, const std::string& text);
bool exists(const std::string& path);
bool is_alive(pid_t pid);
pid_t parent_of(pid_t pid);
void kill_and_wait(pid_t pid);
Words lines_of(const std::string& text);

inline bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

inline void expect_refusal(const Ran& ran, int exit_code, const std::string& cause) {
  EXPECT_EQ(ran.exit_code, exit_code) << cause;
  EXPECT_EQ(ran.out, "");
  EXPECT_THAT(ran.err, HasSubstr(cause));
}

/// Rewrites the records in a stopped node's state folder.
void edit_records(const std::string& folder, const std::function<void(pb::Record&)>& edit);

/// This process's own cgroup in a v1 hierarchy, or an empty text if there is no such hierarchy.
std::string own_v1_cgroup(const std::string& controller);

/// A program that runs beside the test, and is killed with it.
class Background {
 public:
  explicit Background(Words command);
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] std::string out() const;
  [[nodiscard]] std::string err() const;

  /// The exit code, or 128 + N after signal N.
  int wait();

 private:
  Fd out_;
  Fd err_;
  pid_t pid_ = 0;
};

/// Keeps a process stopped for as long as this lives.
class Paused {
 public:
  explicit Paused(pid_t pid);
  Paused(const Paused&) = delete;
  Paused& operator=(const Paused&) = delete;
  ~Paused();

 private:
  pid_t pid_;
};

class Cluster {
 public:
  /// Only makes the folder. With a `user`, all its programs run as that one.
  explicit Cluster(std::optional<uid_t> user = std::nullopt);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  /// Takes it down, and checks that both stores obey the invariants and that no cgroup is left.
  ~Cluster();

  [[nodiscard]] std::string file(const std::string& name) const { return dir_ + '/' + name; }

  /// The command line that runs the CLI on this cluster, from the cluster's folder.
  [[nodiscard]] Words cli(std::optional<uid_t> user = std::nullopt) const;
  Ran berth(const Words& arguments) const { return run(cli() + arguments); }
  /// Throws unless the command succeeds.
  std::string must(const Words& arguments) const;
  [[nodiscard]] Json json(const Words& arguments) const;

  /// With no arguments, restarts the dead daemons.
  void up(const Words& arguments = {}) const;
  void kill(const std::string& daemon) const;
  [[nodiscard]] pid_t pid_of(const std::string& daemon) const;
  [[nodiscard]] std::string log_of(const std::string& daemon) const {
    return read(file(daemon + ".log"));
  }

  /// Sets a top-level key and restarts the daemon. `value` may be a block, from a newline on.
  void configure(const std::string& daemon, const std::string& key, const std::string& value) const;

  std::string submit(const Words& arguments) const;
  [[nodiscard]] Json show(const std::string& job) const { return json({"show", job}); }

  /// Returns the job's first task once the job is in that state.
  Json await(const std::string& job, const std::string& state) const;

  /// Submits a job that runs until `release`, and notes each start in the file `starts`.
  std::string submit_held(const Words& flags) const;
  /// Makes a held job exit with this code.
  void release(const std::string& job, int code) const;

  [[nodiscard]] std::string probe() const { return file("bin/berth-test-probe"); }
  [[nodiscard]] Words device_files() const;
  /// The names of the files in devices/ that a process in this cgroup can open.
  [[nodiscard]] Words openable_in(const std::string& cgroup) const;
  [[nodiscard]] Json device(const std::string& id) const;

 private:
  void check_stores() const;

  std::string dir_;
  std::optional<uid_t> user_;
};

/// For tests that need the kernel to enforce something.
#define BERTH_NEEDS_ROOT() \
  if (::geteuid() != 0) GTEST_SKIP() << "needs root"

/// A cluster with 8 stand-in GPUs, once for each cgroup back end that this kernel has.
class OnEachBackend : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  /// As a careless service manager would.
  static void remove_device_rules(const std::string& cgroup);

  Cluster cluster_;
};

#define BERTH_ON_EACH_BACKEND(suite)                                     \
  INSTANTIATE_TEST_SUITE_P(Cgroup, suite, ::testing::Values("v2", "v1"), \
                           [](const auto& tested) { return tested.param; })

/// The ids of the device programs on a v2 cgroup.
std::vector<std::uint32_t> device_programs(const std::string& cgroup);

}  // namespace berth::test
