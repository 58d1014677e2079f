#pragma once

#include <map>
#include <set>
#include <string>

#include "base/failure.hpp"
#include "core/model/step.hpp"
#include "core/model/users.hpp"

namespace berth::core {

/// The tokens for HTTP, each known only by its digest. Those that take a caller answer a request.
class Tokens {
 public:
  void restore(const pb::Token& token) { tokens_[token.digest()] = token; }

  pb::Envelope add(const Caller& caller, const pb::AddToken& request, Now now, Writes& writes);
  [[nodiscard]] pb::Envelope list(const Caller& caller) const;
  pb::Envelope revoke(const Caller& caller, const std::string& id, Writes& writes);

  void revoke_made_with(const std::set<std::string>& certificates, Writes& writes);
  void expire(Now now, Writes& writes);

  /// Whose rights the token gives. A digest proves nothing, so only an admin on the socket, who has
  /// seen the secret, may be its `bearer`.
  [[nodiscard]] Expected<Caller> holder_of(const std::string& digest, const Caller& bearer,
                                           Now now) const;

 private:
  template <class Predicate>
  pb::TokenList remove_if(Predicate is_gone, Writes& writes);

  std::map<std::string, pb::Token> tokens_;
  Duration swept_at_{0};
};

}  // namespace berth::core
