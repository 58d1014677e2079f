#pragma once

// A cluster whose accounts come from a stand-in for a directory service.

#include <sched.h>
#include <sys/mount.h>

#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {

/// The service is configured in a mount namespace of this process's own.
class WithDirectory : public ::testing::Test {
 protected:
  static constexpr uid_t kVisitor = 61'234;

  void SetUp() override {
    BERTH_NEEDS_ROOT();
    if (::unshare(CLONE_NEWNS) != 0) GTEST_SKIP() << "needs a mount namespace";
    ASSERT_EQ(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    // With a service after it, the C library takes its outage for a missing account.
    write(cluster_.file("nsswitch.conf"), "passwd: standin files\ngroup: standin files\n");
    ASSERT_EQ(::mount(cluster_.file("nsswitch.conf").c_str(), "/etc/nsswitch.conf", nullptr,
                      MS_BIND, nullptr),
              0);
    std::filesystem::copy_file(program("libnss_standin.so"),
                               cluster_.file("bin/libnss_standin.so.2"));
    ::setenv("LD_LIBRARY_PATH", cluster_.file("bin").c_str(), 1);
    ::setenv("STAND_IN_DIRECTORY", cluster_.file("outage").c_str(), 1);
    cluster_.up({"--cpus", "4"});
  }

  void TearDown() override {
    if (IsSkipped()) return;
    end_outage();
    ::umount2("/etc/nsswitch.conf", MNT_DETACH);
    ::unsetenv("LD_LIBRARY_PATH");
  }

  void begin_outage() const { write(cluster_.file("outage"), ""); }
  void end_outage() const { std::filesystem::remove(cluster_.file("outage")); }
  [[nodiscard]] Ran as_visitor(const Words& arguments) const {
    return run(cluster_.cli(kVisitor) + arguments);
  }

  Cluster cluster_;
};

}  // namespace berth::test
