#pragma once

// A cluster has an authority of its own. Each certificate's subject is a name (CN) and a role (OU).

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <tl/expected.hpp>
#include "base/failure.hpp"

namespace berth::net {

enum class Role : std::uint8_t { scheduler, node, user, admin };

std::string name_of(Role role);
std::optional<Role> parse_role(std::string_view text);

/// The most that X.509 allows.
inline constexpr std::size_t kMaxNameBytes = 64;

struct Identity {
  Role role = Role::user;
  std::string name;
  std::string serial;        ///< In hexadecimal. It is what a revocation lists.
  std::int64_t ends_at = 0;  ///< In milliseconds since 1970.
};

/// A new authority's key and certificate, as PEM.
Expected<std::string> make_authority();

struct Issued {
  Identity identity;
  std::string
      pem;  ///< All that the holder needs: key, certificate and the authority's certificate.
};

Expected<Issued> issue_certificate(std::string_view authority_pem, Role role,
                                   const std::string& name, std::chrono::seconds validity);

}  // namespace berth::net
