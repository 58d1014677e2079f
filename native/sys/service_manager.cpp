#include "native/sys/service_manager.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstdlib>

#include "native/sys/files.hpp"

namespace berth::native {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

bool notify_service_manager(std::string_view message) {
  const std::string_view path = variable("NOTIFY_SOCKET");
  sockaddr_un address{AF_UNIX, {}};
  if (path.empty() || path.size() > sizeof address.sun_path) return true;
  path.copy(&address.sun_path[0], path.size());
  if (path.starts_with('@')) address.sun_path[0] = '\0';  // An abstract name.
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ::sendto(socket.get(), message.data(), message.size(), MSG_DONTWAIT | MSG_NOSIGNAL,
                  reinterpret_cast<const sockaddr*>(&address), length) >= 0;
}

bool leads_to_journal(int fd) {
  struct stat info {};
  return ::fstat(fd, &info) == 0 &&
         variable("JOURNAL_STREAM") == fmt::format("{}:{}", info.st_dev, info.st_ino);
}

}  // namespace berth::native
