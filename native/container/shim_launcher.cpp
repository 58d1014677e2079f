#include "native/container/shim_launcher.hpp"

#include <sys/socket.h>
#include <csignal>

#include "native/container/control_socket.hpp"
#include "native/sys/descriptor_passing.hpp"
#include "native/sys/spawn.hpp"

namespace berth::native {

Expected<ShimLauncher> ShimLauncher::start(std::string program) {
  ShimLauncher launcher;
  launcher.program_ = std::move(program);
  return launcher.start_process().map([&] { return std::move(launcher); });
}

Expected<> ShimLauncher::start_process() {
  auto requests = make_message_sockets();
  if (!requests) return tl::unexpected(requests.error());
  auto offers = make_message_sockets();
  if (!offers) return tl::unexpected(offers.error());
  // The buffer has room for about a dozen offers. A shim whose offer does not fit ends.
  const int buffer_bytes = 4608;
  ::setsockopt(offers->write.get(), SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof buffer_bytes);
  requests_ = std::move(requests->write);
  offers_ = std::move(offers->read);
  return spawn({.command = {program_},
                .descriptors = {requests->read.get(), -1, offers->write.get()},
                .empty_environment = true})
      .map([&](pid_t pid) { waiting_ = pid; });
}

Expected<Fd> ShimLauncher::launch(const Fd& folder, const LaunchPlan& plan,
                                  const std::vector<int>& further) {
  // The node makes the socket, so it answers from the moment the lock is held by anyone else.
  const auto listener = listen_in(folder.get());
  if (!listener) return tl::unexpected(listener.error());
  Fd connection = connect_in(folder.get());
  if (!connection) return cannot("connect to", "the control socket");
  const auto plan_file = memory_file(format(plan));
  if (!plan_file) return tl::unexpected(plan_file.error());

  std::vector<int> descriptors{folder.get(), listener->get(), plan_file->get()};
  descriptors.insert(descriptors.end(), further.begin(), further.end());
  descriptors.resize(std::min(descriptors.size(), kMaxInheritedFds));
  const auto send = [&](const Fd& socket) {
    return send_descriptors(socket.get(), plan.unified ? plan.shim_cgroup : "", descriptors);
  };
  // A send succeeds only if the shim is alive. It is continued in case something has stopped it.
  while (const auto offer = receive_descriptors(offers_.get(), MSG_DONTWAIT)) {
    if (offer->descriptors.empty()) continue;
    const Fd socket(offer->descriptors.front());
    if (!send(socket)) continue;
    ucred maker{};
    socklen_t size = sizeof maker;
    if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &maker, &size) == 0 && maker.pid > 0)
      ::kill(maker.pid, SIGCONT);
    return connection;
  }
  if (!send(requests_) && !(start_process() && send(requests_))) return cannot("start", program_);
  ::kill(waiting_, SIGCONT);
  return connection;
}

}  // namespace berth::native
