#include "native/sys/descriptor_passing.hpp"

#include <sys/socket.h>

#include <array>
#include <climits>
#include <cstring>

#include "native/container/container_files.hpp"

namespace berth::native {

Expected<Pipe> make_message_sockets() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return cannot("make", "a socket");
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

bool send_descriptors(int socket, std::string text, const std::vector<int>& descriptors,
                      int flags) {
  text += '\0';  // An empty message would read as the end of the connection.
  const std::size_t bytes = descriptors.size() * sizeof(int);
  std::vector<char> control(CMSG_SPACE(bytes));
  iovec content{text.data(), text.size()};
  msghdr message{.msg_iov = &content,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  cmsghdr* rights = CMSG_FIRSTHDR(&message);
  *rights = {.cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), descriptors.data(), bytes);
  return ::sendmsg(socket, &message, flags | MSG_NOSIGNAL) > 0;
}

std::optional<PassedDescriptors> receive_descriptors(int socket, int flags) {
  std::array<char, PATH_MAX + 1> text{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxInheritedFds * sizeof(int))> control;
  iovec content{text.data(), PATH_MAX};
  msghdr message{.msg_iov = &content,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  if (::recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC) <= 0) return std::nullopt;
  PassedDescriptors passed{text.data()};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message)) {
    const std::size_t bytes = rights->cmsg_len - CMSG_LEN(0);
    passed.descriptors.resize(bytes / sizeof(int));
    if (bytes > 0) std::memcpy(passed.descriptors.data(), CMSG_DATA(rights), bytes);
  }
  return passed;
}

}  // namespace berth::native
