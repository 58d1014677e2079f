#pragma once

#include <fmt/format.h>
#include <sched.h>
#include <sys/stat.h>

#include <map>

#include "tests/cluster/cluster.hpp"

namespace berth::test {

/// Hosts in network namespaces, joined by a bridge. This process moves into a new namespace that
/// holds the bridge, so the machine's own is untouched. None has a name: each lasts only as long as
/// a process uses it, which leaves nothing to clean up.
class Namespaces {
 public:
  /// Before any thread is started.
  Namespaces() : hub_(enter_new()) {
    configure({}, "link add name bridge0 type bridge");
    configure({}, "address add 10.77.0.254/24 dev bridge0");
    configure({}, "link set bridge0 up");
  }

  /// Returns the host's address.
  std::string add(const std::string& host) {
    hosts_[host] = enter_new();
    if (::setns(hub_.get(), CLONE_NEWNET) != 0) throw std::runtime_error("cannot leave " + host);
    std::string address = fmt::format("10.77.0.{}", hosts_.size());
    configure({},
              fmt::format("link add name {} up master bridge0 type veth peer name eth0 netns {}",
                          host, path_of(host)));
    configure(on(host), fmt::format("address add {}/24 dev eth0", address));
    configure(on(host), "link set eth0 up");
    return address;
  }

  /// Goes before a command. `ip netns exec` would mount a new /sys, and so hide the cgroups.
  [[nodiscard]] Words on(const std::string& host) const {
    return {"nsenter", "--net=" + path_of(host)};
  }

  /// The host's link stays up, and its packets vanish.
  static void unplug(const std::string& host) { configure({}, "link set " + host + " nomaster"); }
  static void plug(const std::string& host) {
    configure({}, "link set " + host + " master bridge0");
  }

  /// The host whose namespace has this inode number.
  [[nodiscard]] std::string host_of(std::uint64_t inode) const {
    for (const auto& [host, space] : hosts_) {
      struct stat info {};
      if (::fstat(space.get(), &info) == 0 && info.st_ino == inode) return host;
    }
    return "no host of this cluster";
  }

 private:
  static Fd enter_new() {
    if (::unshare(CLONE_NEWNET) != 0) throw std::runtime_error("cannot make a network namespace");
    return native::open_file("/proc/thread-self/ns/net", O_RDONLY).value();
  }

  static void configure(Words command, const std::string& arguments) {
    command.emplace_back("ip");
    for (const auto word : native::split(arguments, ' ')) command.emplace_back(word);
    const Ran ran = run(command);
    if (ran.exit_code != 0) throw std::runtime_error(fmt::format("ip {}: {}", arguments, ran.err));
  }

  [[nodiscard]] std::string path_of(const std::string& host) const {
    return fmt::format("/proc/{}/fd/{}", ::getpid(), hosts_.at(host).get());
  }

  Fd hub_;
  std::map<std::string, Fd> hosts_;
};

}  // namespace berth::test
