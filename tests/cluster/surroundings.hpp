#pragma once

// What the tests of staged files, ports and images share.

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "tests/cluster/cluster.hpp"

namespace berth::test {

inline std::string must_run(const Words& command) {
  Ran ran = run(command);
  if (ran.exit_code != 0) throw std::runtime_error(command[0] + " failed: " + ran.err);
  return std::move(ran.out);
}

inline Words shell(const std::string& script) {
  return {"--", "sh", "-c", script};
}

/// Listens on a port of the kernel's choice, and never answers.
class Listener {
 public:
  Listener() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (::bind(socket_.get(), generic, size) != 0 || ::listen(socket_.get(), 1) != 0 ||
        ::getsockname(socket_.get(), generic, &size) != 0) {
      throw std::runtime_error("cannot listen");
    }
    port_ = ntohs(address.sin_port);
  }

  [[nodiscard]] int port() const { return port_; }

 private:
  Fd socket_{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  int port_ = 0;
};

/// The jobs are an ordinary user's: nobody's, if the test is root.
class Surroundings : public ::testing::Test {
 protected:
  [[nodiscard]] Words as_user(const Words& arguments) const {
    Words command = cluster_.cli(::geteuid() == 0 ? std::optional(kNobody) : std::nullopt);
    if (!folder_.empty()) *std::next(std::ranges::find(command, "-C")) = folder_;
    return command + arguments;
  }
  static uid_t user() { return ::geteuid() == 0 ? kNobody : ::geteuid(); }

  /// Gives the user a folder to write in, from which `as_user` then runs its commands.
  void move_to_own_folder() {
    folder_ = cluster_.file("home");
    must_run({"install", "-d", "-o", std::to_string(user()), folder_});
  }
  [[nodiscard]] std::string own_file(const std::string& name) const { return folder_ + '/' + name; }

  [[nodiscard]] Words left_in(const std::string& folder) const {
    return native::list_folder(cluster_.file(folder));
  }

  void await_clean(const std::string& node = "node-1") const {
    eventually("the tasks' folders are gone", [&] {
      return left_in(node + ".work/tasks").empty() && left_in(node + ".work/trash").empty();
    });
  }

  Cluster cluster_;
  std::string folder_;
};

}  // namespace berth::test
