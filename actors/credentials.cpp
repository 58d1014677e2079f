#include "actors/credentials.hpp"

#include "native/files.hpp"

namespace berth::actors {

core::Result<std::optional<client::Credentials>> load_credentials(config::NodeConfig& config) {
  if (!config.remote) return std::nullopt;
  auto credentials = client::Credentials::load(config.certificate);
  if (!credentials) return tl::unexpected(credentials.error());
  const client::Identity& identity = credentials->identity();
  if (config.name.empty()) config.name = identity.name;
  if (identity.role != client::Role::node || identity.name != config.name) {
    return core::fail(
        "{} is the certificate of {} {}, not of node {}; issue one with 'berth cert node'",
        config.certificate, name_of(identity.role), identity.name, config.name);
  }
  return std::move(*credentials);
}

core::Result<client::Credentials> load_credentials(const config::SchedulerConfig& config) {
  auto credentials = client::Credentials::load(config.certificate);
  if (!credentials) return tl::unexpected(credentials.error());
  if (const auto role = credentials->identity().role; role != client::Role::scheduler) {
    return core::fail(
        "{} has the role {}; the scheduler needs the scheduler.pem from 'berth cert init'",
        config.certificate, name_of(role));
  }
  if (const auto list = native::read_file(config.revoked); !list) {
    return core::fail(
        "{}; set 'revoked' to the file of that name in the authority's folder, which 'berth cert "
        "revoke' adds to",
        list.error());
  }
  return credentials;
}

}  // namespace berth::actors
