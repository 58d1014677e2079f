#include "native/shim_launcher.hpp"

#include <sys/socket.h>

#include <array>

#include "native/container_folder.hpp"
#include "native/spawn.hpp"

namespace berth::native {
namespace {

bool send_request(const Fd& socket, std::string cgroup, const std::vector<int>& descriptors) {
  cgroup += '\0';  // An empty message would read as the end of the connection.
  const std::size_t bytes = descriptors.size() * sizeof(int);
  std::vector<char> control(CMSG_SPACE(bytes));
  iovec text{cgroup.data(), cgroup.size()};
  msghdr message{.msg_iov = &text,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  cmsghdr* rights = CMSG_FIRSTHDR(&message);
  *rights = {.cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), descriptors.data(), bytes);
  return ::sendmsg(socket.get(), &message, MSG_NOSIGNAL) > 0;
}

}  // namespace

Result<ShimLauncher> ShimLauncher::start(std::string program) {
  ShimLauncher launcher;
  launcher.program_ = std::move(program);
  return launcher.start_process().map([&] { return std::move(launcher); });
}

Result<> ShimLauncher::start_process() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return cannot("make", "a socket");
  requests_ = Fd(ends[0]);
  const Fd theirs(ends[1]);
  return spawn({.command = {program_},
                .descriptors = {theirs.get(), -1, -1},
                .empty_environment = true})
      .map([](pid_t) {});
}

Result<Fd> ShimLauncher::launch(const Fd& folder, const LaunchPlan& plan,
                                const std::vector<int>& claims) {
  // The node makes the socket, so it answers from the moment the lock is held by anyone else.
  const auto listener = listen_in(folder);
  if (!listener) return tl::unexpected(listener.error());
  Fd connection = connect_in(folder);
  if (!connection) return cannot("connect to", "the control socket");
  const auto plan_file = memory_file(format(plan));
  if (!plan_file) return tl::unexpected(plan_file.error());

  std::vector<int> descriptors{folder.get(), listener->get(), plan_file->get()};
  descriptors.insert(descriptors.end(), claims.begin(), claims.end());
  descriptors.resize(std::min(descriptors.size(), kMaxInheritedFds));
  const auto send = [&] {
    return send_request(requests_, plan.unified ? plan.shim_cgroup : "", descriptors);
  };
  if (!send() && !(start_process() && send())) return cannot("start", program_);
  return connection;
}

}  // namespace berth::native
