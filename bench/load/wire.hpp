#pragma once

// Many connections to one scheduler, served by one thread.

#include <functional>
#include <string>
#include <vector>

#include "net/frame.hpp"
#include "net/socket.hpp"

namespace berth::load {

class Wires;

class Wire {
 public:
  explicit Wire(Wires& wires) : wires_(wires) {}
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  virtual ~Wire() = default;

  [[nodiscard]] bool is_connected() const { return static_cast<bool>(socket_); }

  /// Returns whether the scheduler took the connection.
  bool connect();

 protected:
  /// It goes out at the end of the turn. Without a connection it is dropped.
  void send(const pb::Envelope& envelope) { send_frame(net::encode_frame(envelope)); }
  void send_frame(const std::string& frame);

  virtual void on_connected() = 0;
  virtual void on_message(const pb::Envelope& envelope) = 0;

 private:
  friend class Wires;

  void read();
  void flush();

  Wires& wires_;
  Fd socket_;
  net::FrameReader reader_;
  std::string unsent_;
};

class Wires {
 public:
  explicit Wires(std::string address);

  /// Sends what is waiting, and hands on what arrives within the time.
  void turn(int milliseconds);

 private:
  friend class Wire;

  std::string address_;
  Fd poller_;
  std::vector<Wire*> with_output_;
};

}  // namespace berth::load
