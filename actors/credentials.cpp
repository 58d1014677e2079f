#include "actors/credentials.hpp"

#include "native/sys/files.hpp"

namespace berth::actors {

Expected<std::optional<net::Credentials>> load_credentials(config::NodeConfig& config) {
  if (!config.remote) return std::nullopt;
  auto credentials = net::Credentials::load(config.certificate);
  if (!credentials) return tl::unexpected(credentials.error());
  const net::Identity& identity = credentials->identity();
  if (config.name.empty()) config.name = identity.name;
  if (identity.role != net::Role::node || identity.name != config.name) {
    return fail("{} is the certificate of {} {}, not of node {}; issue one with 'berth cert node'",
                config.certificate, name_of(identity.role), identity.name, config.name);
  }
  return std::move(*credentials);
}

Expected<net::Credentials> load_credentials(const config::SchedulerConfig& config) {
  auto credentials = net::Credentials::load(config.certificate);
  if (!credentials) return tl::unexpected(credentials.error());
  if (const auto role = credentials->identity().role; role != net::Role::scheduler) {
    return fail("{} has the role {}; the scheduler needs the scheduler.pem from 'berth cert init'",
                config.certificate, name_of(role));
  }
  if (const auto list = native::read_file(config.revoked); !list) {
    return fail(
        "{}; set 'revoked' to the file of that name in the authority's folder, which 'berth cert "
        "revoke' adds to",
        list.error().message);
  }
  return credentials;
}

}  // namespace berth::actors
