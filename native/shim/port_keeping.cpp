#include <poll.h>
#include <sys/prctl.h>

#include <array>

#include "native/sys/descriptor_passing.hpp"
#include "native/sys/port_keeper.hpp"

namespace berth::native {

void serve_as_port_keeper(const std::string& key_file, const std::string& label) {
  constexpr int kLookIntervalMs = 500;
  ::prctl(PR_SET_NAME, "berth-port");
  const auto key = read_file(key_file);
  read_all(kLifelineFd);
  std::array<pollfd, 2> waiting{{{kKeptPortFd, POLLIN, 0}, {kKeeperSocketFd, POLLIN, 0}}};
  while (key && read_file(key_file) == key) {
    ::poll(waiting.data(), waiting.size(), kLookIntervalMs);
    if (waiting[0].revents != 0) ::close(::accept(kKeptPortFd, nullptr, nullptr));
    if (waiting[1].revents == 0) continue;
    const Fd asker(::accept(kKeeperSocketFd, nullptr, nullptr));
    const uid_t uid = peer_uid(asker.get());
    if ((uid == 0 || uid == ::geteuid()) && send_descriptors(asker.get(), label, {kKeptPortFd})) {
      ::close(kKeptPortFd);
      return;
    }
  }
}

}  // namespace berth::native
