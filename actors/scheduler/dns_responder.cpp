#include "actors/scheduler/dns_responder.hpp"

#include <arpa/inet.h>
#include <netdb.h>

#include <array>
#include <memory>
#include <set>

// This has to follow the standard headers, or it would define bool.
#include <ldns/ldns.h>

#include "base/host_port.hpp"
#include "base/text.hpp"
#include "client/client.hpp"
#include "native/sys/errors.hpp"

namespace berth::actors {
namespace {

/// It is short, since tasks move when their gang restarts.
constexpr std::uint32_t kTtlSeconds = 5;
constexpr std::size_t kPlainSize = 512;
constexpr std::size_t kLargestSize = 4096;

template <class T, auto Free>
using Owned = std::unique_ptr<T, decltype([](T* owned) { Free(owned); })>;
using Packet = Owned<ldns_pkt, ldns_pkt_free>;

/// Leaves out a record that is not valid, such as an A record for an IPv6 address.
void add_record(ldns_pkt* reply, ldns_pkt_section section, const std::string& text) {
  ldns_rr* record = nullptr;
  if (ldns_rr_new_frm_str(&record, text.c_str(), kTtlSeconds, nullptr, nullptr) == LDNS_STATUS_OK)
    ldns_pkt_push_rr(reply, section, record);
}

void add_records(ldns_pkt* reply, const std::string& name, ldns_rr_type type,
                 const pb::EndpointList& found) {
  std::set<std::string> hosts;
  for (const auto& endpoint : found.endpoints()) {
    const bool is_v6 = endpoint.host().find(':') != std::string::npos;
    const auto address = fmt::format("IN {} {}", is_v6 ? "AAAA" : "A", endpoint.host());
    if (type == LDNS_RR_TYPE_SRV) {
      add_record(reply, LDNS_SECTION_ANSWER,
                 fmt::format("{} IN SRV 0 0 {} {}.", name, endpoint.port(), endpoint.name()));
    } else if (type == (is_v6 ? LDNS_RR_TYPE_AAAA : LDNS_RR_TYPE_A) &&
               hosts.insert(endpoint.host()).second) {
      add_record(reply, LDNS_SECTION_ANSWER, fmt::format("{} {}", name, address));
    }
  }
}

ldns_pkt_rcode fill_reply(ldns_pkt* reply, const ldns_rr* question, client::Client& scheduler,
                          const std::string& domain) {
  const Owned<char, std::free> asked(ldns_rdf2str(ldns_rr_owner(question)));
  const std::string name = asked ? asked.get() : "";
  // "_worker._tcp.JOB..." is the usual way to ask for a service.
  std::string wanted = to_lower(name);
  constexpr std::string_view kProtocol = "._tcp";
  if (const auto protocol = wanted.find(kProtocol);
      wanted.starts_with('_') && protocol != std::string::npos)
    wanted.erase(protocol, kProtocol.size()).erase(0, 1);
  pb::ListEndpoints request;
  request.set_name(wanted);
  const auto found = scheduler.list_endpoints(std::move(request));
  if (!found || wanted.empty()) return LDNS_RCODE_SERVFAIL;
  if (found->endpoints().empty() && !wanted.ends_with('.' + domain + '.'))
    return LDNS_RCODE_REFUSED;
  ldns_pkt_set_aa(reply, true);
  add_records(reply, name, ldns_rr_get_type(question), *found);
  return found->endpoints().empty() ? LDNS_RCODE_NXDOMAIN : LDNS_RCODE_NOERROR;
}

std::string to_wire(const ldns_pkt* packet) {
  std::uint8_t* bytes = nullptr;
  std::size_t size = 0;
  const auto status = ldns_pkt2wire(&bytes, packet, &size);
  const Owned<std::uint8_t, std::free> owned(bytes);
  return status == LDNS_STATUS_OK ? std::string(bytes, bytes + size) : std::string();
}

/// Returns the reply, or an empty string if the bytes are not a DNS query.
std::string answer(std::span<const std::uint8_t> bytes, client::Client& scheduler,
                   const std::string& domain) {
  ldns_pkt* parsed = nullptr;
  if (ldns_wire2pkt(&parsed, bytes.data(), bytes.size()) != LDNS_STATUS_OK) return {};
  const Packet query(parsed);
  const ldns_rr* question = ldns_rr_list_rr(ldns_pkt_question(parsed), 0);
  if (ldns_pkt_qr(parsed) || question == nullptr) return {};

  const Packet reply(ldns_pkt_new());
  ldns_pkt_set_id(reply.get(), ldns_pkt_id(parsed));
  ldns_pkt_set_qr(reply.get(), true);
  ldns_pkt_set_rd(reply.get(), ldns_pkt_rd(parsed));
  if (ldns_pkt_edns(parsed)) ldns_pkt_set_edns_udp_size(reply.get(), kLargestSize);
  ldns_pkt_push_rr(reply.get(), LDNS_SECTION_QUESTION, ldns_rr_clone(question));
  const bool is_query = ldns_pkt_get_opcode(parsed) == LDNS_PACKET_QUERY;
  ldns_pkt_set_rcode(reply.get(), is_query ? fill_reply(reply.get(), question, scheduler, domain)
                                           : LDNS_RCODE_NOTIMPL);
  const std::size_t most =
      std::clamp<std::size_t>(ldns_pkt_edns_udp_size(parsed), kPlainSize, kLargestSize);
  std::string wire = to_wire(reply.get());
  for (ldns_rr_list* records = ldns_pkt_answer(reply.get()); wire.size() > most;
       wire = to_wire(reply.get())) {
    const std::size_t keep = ldns_rr_list_rr_count(records) * 3 / 4;
    while (ldns_rr_list_rr_count(records) > keep) ldns_rr_free(ldns_rr_list_pop_rr(records));
    ldns_pkt_set_ancount(reply.get(), static_cast<std::uint16_t>(keep));
    ldns_pkt_set_tc(reply.get(), true);
  }
  return wire;
}

}  // namespace

Expected<int> open_dns_socket(const config::SchedulerConfig& config) {
  const HostPort parts = split_host_port(config.dns);
  const std::string host(parts.bare_host());
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  const int error = ::getaddrinfo(host.empty() ? nullptr : host.c_str(),
                                  std::string(parts.port).c_str(), &hints, &found);
  if (error != 0) return fail("cannot answer DNS at {}: {}", config.dns, ::gai_strerror(error));
  const Owned<addrinfo, ::freeaddrinfo> address(found);
  const int socket = ::socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (::bind(socket, found->ai_addr, found->ai_addrlen) != 0)
    return native::cannot("answer DNS at", config.dns);
  return socket;
}

void serve_dns(int socket, const config::SchedulerConfig& config) {
  client::Client scheduler(config.socket);
  std::array<std::uint8_t, kLargestSize> bytes{};
  while (true) {
    sockaddr_storage storage{};
    auto* peer = reinterpret_cast<sockaddr*>(&storage);
    socklen_t peer_size = sizeof storage;
    const ssize_t size = ::recvfrom(socket, bytes.data(), bytes.size(), 0, peer, &peer_size);
    if (size <= 0) continue;
    const std::string reply = answer(std::span(bytes).first(static_cast<std::size_t>(size)),
                                     scheduler, config.sharing.domain);
    if (!reply.empty()) ::sendto(socket, reply.data(), reply.size(), MSG_DONTWAIT, peer, peer_size);
  }
}

}  // namespace berth::actors
