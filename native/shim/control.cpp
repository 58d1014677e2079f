#include "native/shim/control.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "native/sys/fields.hpp"

namespace berth::native {

ControlSocket::ControlSocket(const Manifest& manifest)
    : greeting_(std::string(kControlGreeting) + ' ' + std::to_string(manifest.job.pid) + ' ' +
                std::to_string(manifest.started_wall_ms)) {}

void ControlSocket::Client::say(std::string_view line) const {
  const std::string text = std::string(line) + '\n';
  ::send(fd.get(), text.data(), text.size(), MSG_NOSIGNAL);
}

void ControlSocket::Client::await(std::int64_t session, std::int64_t bytes) {
  auto& least = awaited_bytes.try_emplace(static_cast<std::uint32_t>(session), bytes).first->second;
  least = std::min(least, bytes);
}

bool ControlSocket::Client::read(Requests& requests) {
  static std::array<char, 65536> buffer;
  const ssize_t got = ::read(fd.get(), buffer.data(), buffer.size());
  if (got <= 0) return got < 0 && errno == EAGAIN;
  unread.append(buffer.data(), static_cast<std::size_t>(got));
  const auto whole = unread.rfind('\n') + 1;
  for (const auto line : split(std::string_view(unread).substr(0, whole), '\n')) {
    if (constexpr std::string_view kPrefix = "talk "; line.starts_with(kPrefix)) {
      if (auto request = parse_session_request(unescape(line.substr(kPrefix.size()))))
        requests.session_requests.push_back(std::move(*request));
      continue;
    }
    const auto words = split(line, ' ');
    const auto number = [&](std::size_t i) { return to_number(words[i]).value_or(0); };
    if (words.size() >= 4 && words[0] == "stop") {
      requests.stops.push_back({number(1), static_cast<int>(number(2)), number(3)});
    } else if (words.size() >= 4 && words[0] == "delivered") {
      requests.deliveries.push_back(
          {static_cast<std::uint32_t>(number(1)), {number(2), number(3)}});
    } else if (line == "detach") {
      requests.detach = true;
    } else if (line == "stored") {
      has_stored = true;
    } else if (words.size() >= 2 && words[0] == "await") {
      await(0, number(1));
    } else if (words.size() >= 3 && words[0] == "await-session") {
      await(number(1), number(2));
    }
  }
  unread.erase(0, whole);
  return true;
}

void ControlSocket::add_to(std::vector<pollfd>& polled) const {
  polled.push_back({kControlFd, POLLIN, 0});
  for (const auto& client : clients_) polled.push_back({client.fd.get(), POLLIN, 0});
}

Requests ControlSocket::serve() {
  while (Fd fd{::accept4(kControlFd, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
    clients_.emplace_back(Client{std::move(fd)}).say(greeting_);
  }
  Requests requests;
  std::erase_if(clients_, [&](Client& client) { return !client.read(requests); });
  return requests;
}

void ControlSocket::tell(const std::vector<std::string>& lines) const {
  for (const auto& line : clients_.empty() ? std::vector<std::string>() : lines)
    clients_.back().say(line);
}

void ControlSocket::announce(const HasNews& has_news, bool stuck, bool waits_for_disk) {
  for (auto& client : clients_) {
    if (std::ranges::any_of(client.awaited_bytes, [&](const auto& awaited) {
          return has_news(awaited.first, awaited.second);
        })) {
      client.awaited_bytes.clear();
      client.say("output");
    }
    if (stuck && !std::exchange(client.told_stuck, true)) client.say("stuck");
    if (std::exchange(client.told_disk_full, waits_for_disk) != waits_for_disk)
      client.say(waits_for_disk ? "disk-full" : "disk-free");
  }
}

bool ControlSocket::hand_over_result(int time_limit_ms) {
  // The latest connection is the running node's. Nobody else may come to wait on this shim.
  ::close(kControlFd);
  if (clients_.empty()) return false;
  Client& node = clients_.back();
  node.say("ended");
  Requests too_late;
  pollfd answer{node.fd.get(), POLLIN, 0};
  while (!node.has_stored && ::poll(&answer, 1, time_limit_ms) > 0 && node.read(too_late)) {
  }
  return node.has_stored;
}

}  // namespace berth::native
