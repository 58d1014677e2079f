#include "native/sys/port_keeper.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "native/sys/descriptor_passing.hpp"
#include "native/sys/process.hpp"
#include "native/sys/spawn.hpp"

namespace berth::native {
namespace {

/// The keeper's socket is abstract, so that the state folder holds only plain files. Its name has
/// the folder's inode, so that a copy of the folder does not reach the original's keeper.
struct KeeperSocket {
  KeeperSocket(const std::string& state_dir, const std::string& key) {
    struct stat folder {};
    ::stat(state_dir.c_str(), &folder);
    owner = folder.st_uid;
    fmt::format("berth-port-{}-{}", folder.st_ino, key)
        .copy(&address.sun_path[1], sizeof address.sun_path - 1);
  }

  [[nodiscard]] const sockaddr* any() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  uid_t owner = 0;
  Fd socket{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
};

}  // namespace

Expected<> keep_port(const std::string& state_dir, int socket, const std::string& label) {
  // Anyone can see an address that is in use, so each keeper has a new one, unless the disk is
  // full.
  if (const auto folder = open_file(state_dir, O_RDONLY | O_DIRECTORY))
    replace_file(folder->get(), kPortKeeperFile, random_hex(16), Sync::no);
  const std::string key_file = join(state_dir, kPortKeeperFile);
  const auto key = read_file(key_file);
  if (!key) return tl::unexpected(key.error());
  const KeeperSocket endpoint(state_dir, *key);
  if (::bind(endpoint.socket.get(), endpoint.any(), sizeof endpoint.address) != 0 ||
      ::listen(endpoint.socket.get(), SOMAXCONN) != 0)
    return cannot("make", "the keeper's socket");
  return make_pipe().and_then([&](Pipe lifeline) {
    return spawn({{sibling_program("berth-shim"), std::string(kKeepPortMode), key_file, label},
                  {lifeline.read.get(), -1, -1, socket, endpoint.socket.get()},
                  true})
        .map([&](pid_t) { lifeline.write.release(); });
  });
}

std::optional<KeptPort> take_port_back(const std::string& state_dir) {
  const auto key = read_file(join(state_dir, kPortKeeperFile));
  if (!key) return std::nullopt;
  const KeeperSocket endpoint(state_dir, *key);
  const timeval timeout{.tv_sec = 5};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO})
    ::setsockopt(endpoint.socket.get(), SOL_SOCKET, option, &timeout, sizeof timeout);
  if (::connect(endpoint.socket.get(), endpoint.any(), sizeof endpoint.address) != 0)
    return std::nullopt;
  if (const uid_t keeper = peer_uid(endpoint.socket.get());
      keeper != endpoint.owner && keeper != ::geteuid())
    return std::nullopt;
  auto passed = receive_descriptors(endpoint.socket.get());
  if (!passed || passed->descriptors.empty()) return std::nullopt;
  KeptPort port{Fd(passed->descriptors.front()), std::move(passed->text)};
  receive_descriptors(endpoint.socket.get());  // Returns once the keeper has let go of the port.
  return port;
}

}  // namespace berth::native
