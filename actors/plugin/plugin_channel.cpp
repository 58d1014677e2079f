#include "actors/plugin/plugin_channel.hpp"

#include "net/frame.hpp"

namespace berth::actors {
namespace {

namespace io = caf::io;

constexpr std::size_t kReadBytes = 16384;

using Broker = PluginChannel::extend<caf::reacts_to<io::new_data_msg>,
                                     caf::reacts_to<io::connection_closed_msg>>;

class PluginChannelBroker final : public Broker::broker_base {
 public:
  PluginChannelBroker(caf::actor_config& config, PluginChannelOwner owner)
      : Broker::broker_base(config), owner_(std::move(owner)) {}

  behavior_type make_behavior() override {
    return {
        [this](OpenChannel request) { open(request.fd); },
        [this](CloseChannel) { hang_up(); },
        [this](const pb::PluginEnvelope& envelope) { transmit(envelope); },
        [this](const io::new_data_msg& message) { receive(message); },
        [this](const io::connection_closed_msg&) { forget(); },
    };
  }

 private:
  void open(int fd) {
    const auto handle = io::connection_handle::from_int(fd);
    add_scribe(fd);
    configure_read(handle, io::receive_policy::at_most(kReadBytes));
    socket_ = handle;
    reader_ = {};
  }

  void transmit(const pb::PluginEnvelope& envelope) {
    if (!socket_) return;
    const io::connection_handle handle = *socket_;
    const std::string frame = net::encode_frame(envelope);
    write(handle, frame.size(), frame.data());
    flush(handle);
  }

  void receive(const io::new_data_msg& message) {
    reader_.feed({message.buf.data(), message.buf.size()});
    while (socket_) {
      pb::PluginEnvelope envelope;
      const auto complete = reader_.read_into(envelope);
      if (!complete) hang_up();
      if (!complete || !*complete) return;
      send(owner_, std::move(envelope));
    }
  }

  void hang_up() {
    if (socket_) close(*socket_);
    forget();
  }

  void forget() {
    if (std::exchange(socket_, std::nullopt)) send(owner_, ChannelClosed{});
  }

  PluginChannelOwner owner_;
  std::optional<io::connection_handle> socket_;
  net::FrameReader reader_;
};

}  // namespace

PluginChannel spawn_plugin_channel(caf::actor_system& system, PluginChannelOwner owner) {
  return vital(spawn_broker<PluginChannelBroker>(system, std::move(owner)));
}

}  // namespace berth::actors
