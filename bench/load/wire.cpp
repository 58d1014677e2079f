#include "bench/load/wire.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>

namespace berth::load {

bool Wire::connect() {
  auto socket = net::connect_to(wires_.address_);
  if (!socket) return false;
  socket_ = std::move(*socket);
  reader_ = {};
  unsent_.clear();
  epoll_event wanted{EPOLLIN, {.ptr = this}};
  ::epoll_ctl(wires_.poller_.get(), EPOLL_CTL_ADD, socket_.get(), &wanted);
  on_connected();
  return true;
}

void Wire::send_frame(const std::string& frame) {
  if (!socket_) return;
  if (unsent_.empty()) wires_.with_output_.push_back(this);
  unsent_ += frame;
}

void Wire::read() {
  static std::array<char, 65536> buffer;
  const ssize_t got = ::read(socket_.get(), buffer.data(), buffer.size());
  if (got == 0 || (got < 0 && errno != EAGAIN)) socket_ = Fd();
  if (got <= 0) return;
  reader_.feed({buffer.data(), static_cast<std::size_t>(got)});
  while (const auto envelope = reader_.next().value_or(std::nullopt)) on_message(*envelope);
}

void Wire::flush() {
  const ssize_t sent = ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (sent >= 0 || errno != EAGAIN) unsent_.erase(0, static_cast<std::size_t>(sent));
  if (!unsent_.empty()) wires_.with_output_.push_back(this);
}

Wires::Wires(std::string address)
    : address_(std::move(address)), poller_(::epoll_create1(EPOLL_CLOEXEC)) {}

void Wires::turn(int milliseconds) {
  for (Wire* wire : std::exchange(with_output_, {})) wire->flush();
  static std::array<epoll_event, 1024> ready;
  const int count = ::epoll_wait(poller_.get(), ready.data(), ready.size(), milliseconds);
  for (int i = 0; i < count; ++i)
    static_cast<Wire*>(ready.at(static_cast<std::size_t>(i)).data.ptr)->read();
}

}  // namespace berth::load
