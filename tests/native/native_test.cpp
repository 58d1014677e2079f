#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "native/container/container_files.hpp"
#include "native/container/device_claims.hpp"
#include "native/sys/fields.hpp"
#include "native/sys/spawn.hpp"
#include "tests/core/checks.hpp"

namespace berth::test {
namespace {

using namespace native;
using namespace std::chrono_literals;

// Running shims have written files like these two, so every later release has to read them.
constexpr std::string_view kManifestV1 = R"(berth-manifest 1
container=12.0.3.1
uid=1000
gid=100
cpu=15000
memory_bytes=4294967296
device=gpu GPU-aaaa 2500
device=fpga 0000:3b:00.0 10000
cgroup=/sys/fs/cgroup/berth/12.0.3.1
oom_counter=
time_limit_ms=60000
grace_ms=10000
boot_id=boot-1
shim_pid=41
shim_start_time=900
pid=42
start_time=901
started_wall_ms=1700000000000
started_boot_ms=9010
checksum=12050787643340221179
)";

constexpr std::string_view kExitV1 = R"(berth-exit 1
cause=timed_out
code=143
signal=15
message=two\nlines
ended_wall_ms=1700000060000
checksum=18329050231590838495
)";

std::string with_checksum(const std::string& text) {
  return text + "checksum=" + std::to_string(stable_hash(text)) + '\n';
}

TEST(ShimFiles, AVersionOneManifestIsReadAndWritten) {
  const Manifest manifest = must(parse_manifest(kManifestV1));
  EXPECT_EQ(manifest.container, "12.0.3.1");
  EXPECT_EQ(manifest.uid, 1000U);
  EXPECT_EQ(manifest.memory_bytes, 4'294'967'296);
  ASSERT_THAT(manifest.devices, SizeIs(2));
  EXPECT_EQ(manifest.devices[0].share, 2500);
  EXPECT_EQ(manifest.devices[1].kind, "fpga");
  EXPECT_EQ(manifest.devices[1].id, "0000:3b:00.0");
  EXPECT_EQ(manifest.shim.pid, 41);
  EXPECT_EQ(manifest.job.start_time, 901);
  EXPECT_EQ(format(manifest), kManifestV1);
}

TEST(ShimFiles, AVersionOneExitIsReadAndWritten) {
  const ExitRecord exit = must(parse_exit(kExitV1));
  EXPECT_EQ(exit.cause, ExitRecord::Cause::timed_out);
  EXPECT_EQ(exit.code, 143);
  EXPECT_EQ(exit.message, "two\nlines");
  EXPECT_EQ(format(exit), kExitV1);
}

TEST(ShimFiles, AnUnknownExitCodeIsNotZero) {
  EXPECT_FALSE(must(parse_exit(format(ExitRecord{}))).code.has_value());
  EXPECT_EQ(must(parse_exit(format(ExitRecord{.code = 0}))).code, 0);
}

TEST(ShimFiles, EveryFlippedBitAndEveryTruncationIsNoticed) {
  for (std::size_t i = 0; i < kManifestV1.size(); ++i) {
    ASSERT_FALSE(parse_manifest(kManifestV1.substr(0, i)).has_value()) << i;
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped(kManifestV1);
      flipped[i] = static_cast<char>(flipped[i] ^ (1 << bit));
      ASSERT_FALSE(parse_manifest(flipped).has_value()) << i;
    }
  }
}

TEST(ShimFiles, NewKeysAreIgnoredButNotANewVersionOrAnotherKind) {
  EXPECT_EQ(must(parse_exit(with_checksum("berth-exit 1\nnew=x\ncode=3\n"))).code, 3);
  EXPECT_FALSE(parse_exit(with_checksum("berth-exit 2\ncode=3\n")).has_value());
  EXPECT_FALSE(parse_exit(kManifestV1).has_value());
}

TEST(ShimFiles, APlanCarriesAnyBytes) {
  const LaunchPlan plan{.manifest = must(parse_manifest(kManifestV1)),
                        .groups = {4, 4'294'967'294},
                        .command = {"", "a=b", "\\n", "\nchecksum=1\n", "\\", "\xff\r"},
                        .environment = {"A=1\n2"}};
  const LaunchPlan read = must(parse_plan(format(plan)));
  EXPECT_EQ(read.command, plan.command);
  EXPECT_EQ(read.environment, plan.environment);
  EXPECT_EQ(read.groups, plan.groups);
  EXPECT_EQ(format(read.manifest), kManifestV1);
}

TEST(Processes, APidWithAnotherStartTimeIsAnotherProcess) {
  const ProcessIdentity self = identify(::getpid());
  EXPECT_TRUE(open_process(self));
  EXPECT_FALSE(open_process({self.pid, self.start_time + 1}));
}

TEST(Processes, AChildIsSignalledThroughItsIdentityAndThenGone) {
  const pid_t pid = must(spawn({.command = {"sleep", "30"}}));
  const ProcessIdentity child = identify(pid);
  const Fd process = open_process(child);
  EXPECT_FALSE(wait_for_exit(process, 0));
  send_signal(process, SIGKILL);
  EXPECT_TRUE(wait_for_exit(process, 10'000));
  ASSERT_EQ(::waitpid(pid, nullptr, 0), pid);
  EXPECT_FALSE(open_process(child));
}

TEST(Commands, GiveBothStreamsAndTheExitCode) {
  const auto ran = must(run_command({"sh", "-c", "echo out; echo err >&2; exit 3"}, 30s));
  EXPECT_EQ(ran.out, "out\n");
  EXPECT_EQ(ran.err, "err\n");
  EXPECT_EQ(ran.exit_code, 3);
  EXPECT_EQ(must(run_command({"sh", "-c", "kill -TERM $$"}, 30s)).exit_code, 143);
  EXPECT_EQ(error_of(run_command({"/no/such"}, 30s)),
            "cannot start /no/such: No such file or directory");
}

TEST(Commands, AreKilledAtTheTimeLimit) {
  EXPECT_EQ(error_of(run_command({"sleep", "30"}, 20ms)), "sleep did not finish in 20 ms");
  EXPECT_EQ(::waitpid(-1, nullptr, WNOHANG), -1) << "a child is left";
}

constexpr DeviceNumber kCard{false, 240, 0};

TEST(Claims, KeepASecondNodeFromADeviceUntilTheFirstIsGone) {
  const TempFolder temp;
  DeviceClaims second(temp.path(), "second", "/state/second");
  {
    DeviceClaims first(temp.path(), "first", "/state/first");
    must(first.claim(kCard));
    EXPECT_EQ(error_of(second.claim(kCard)),
              "another Berth node on this host has claimed it (state folder /state/first)");
    EXPECT_THAT(second.descriptors({kCard}), IsEmpty());
    EXPECT_TRUE(second.claim({false, 240, 1}).has_value());
  }
  EXPECT_TRUE(second.claim(kCard).has_value());
}

TEST(Claims, LastWhileAShimHoldsThemAndAreTakenUpAgainByTheirNode) {
  const TempFolder temp;
  Fd inherited;
  {
    DeviceClaims crashed(temp.path(), "first", "/state/first");
    must(crashed.claim(kCard));
    inherited = Fd(::fcntl(only(crashed.descriptors({kCard})), F_DUPFD_CLOEXEC, 0));
  }
  EXPECT_FALSE(DeviceClaims(temp.path(), "second", "/state/second").claim(kCard).has_value());
  EXPECT_TRUE(DeviceClaims(temp.path(), "first", "/state/first").claim(kCard).has_value());
}

/// Root's nodes, with a folder of locks that is open to all, as /run/lock is.
class RootsClaims : public testing::Test {
 protected:
  static constexpr uid_t kUser = 65534;

  void SetUp() override {
    if (::geteuid() != 0) GTEST_SKIP() << "needs root";
    ::chmod(temp.path().c_str(), 0755);
    ::mkdir(temp.path("lock").c_str(), 0);
    ::chmod(temp.path("lock").c_str(), 01777);
  }

  void TearDown() override { end_holder(); }

  DeviceClaims node(const std::string& name) const {
    return {temp.path("lock"), name, "/state/" + name, temp.path("roots")};
  }

  static Expected<> claim_as_user(DeviceClaims& claims) {
    EXPECT_EQ(::seteuid(kUser), 0);
    auto claimed = claims.claim(kCard);
    EXPECT_EQ(::seteuid(0), 0);
    return claimed;
  }

  /// A stand-in for a shim of an earlier release, which has only the lock in the open folder.
  void start_holder(uid_t uid, const std::string& text) {
    const Fd file = must(open_file(temp.file("lock/berth-device-c240-0", text), O_RDWR));
    struct flock whole {};
    whole.l_type = F_RDLCK;
    ASSERT_EQ(::fcntl(file.get(), F_OFD_SETLK, &whole), 0);
    const std::string shim = temp.path("berth-shim");
    std::filesystem::copy_file("/bin/sleep", shim);
    holder = must(spawn({{"setpriv", "--reuid", std::to_string(uid), shim, "600"}, {file.get()}}));
    while (read_link(fmt::format("/proc/{}/exe", holder)) != shim)
      ASSERT_EQ(::waitpid(holder, nullptr, WNOHANG), 0);
  }

  void end_holder() {
    if (holder == 0) return;
    ::kill(holder, SIGKILL);
    ::waitpid(std::exchange(holder, 0), nullptr, 0);
  }

  TempFolder temp;
  pid_t holder = 0;
};

TEST_F(RootsClaims, AUsersLockWithholdsNothingAndItsFileIsNotWritten) {
  start_holder(kUser, "other /some/other/folder");
  const Fd users = must(open_file(temp.path("lock/berth-device-c240-0"), O_RDONLY));
  DeviceClaims first = node("first");
  must(first.claim(kCard));
  EXPECT_EQ(must(read_all(users.get())), "other /some/other/folder");
  EXPECT_EQ(std::filesystem::status(temp.path("roots")).permissions(),
            std::filesystem::perms::owner_all);

  std::ignore = temp.file("lock/berth-device-c240-0", "second /state/second");
  EXPECT_THAT(error_of(node("second").claim(kCard)), HasSubstr("/state/first"));
}

TEST_F(RootsClaims, AJobOfAnEarlierReleaseKeepsItsCardForItsOwnNode) {
  start_holder(0, "first /state/first");
  EXPECT_THAT(error_of(node("second").claim(kCard)), HasSubstr("/state/first"));
  must(node("first").claim(kCard));
  EXPECT_THAT(error_of(node("second").claim(kCard)), HasSubstr("/state/first"));
  end_holder();
  must(node("second").claim(kCard));
}

TEST_F(RootsClaims, AUsersNodeGivesWayForAsLongAsRootsHasTheCard) {
  DeviceClaims users = node("users");
  must(claim_as_user(users));
  {
    DeviceClaims roots = node("roots");
    must(roots.claim(kCard));
    EXPECT_THAT(error_of(claim_as_user(users)), HasSubstr("/state/roots"));
  }
  must(claim_as_user(users));
}

TEST(Claims, NeverWriteThroughALink) {
  const TempFolder temp;
  const std::string other = temp.file("other", "keep");
  std::filesystem::create_symlink(other, temp.path("berth-device-c240-0"));
  std::filesystem::create_hard_link(other, temp.path("berth-device-c240-1"));
  DeviceClaims claims(temp.path(), "first", "/state/first");
  EXPECT_FALSE(claims.claim(kCard).has_value());
  EXPECT_FALSE(claims.claim({false, 240, 1}).has_value());
  EXPECT_EQ(read_bytes(other), "keep");
}

}  // namespace
}  // namespace berth::test
