#pragma once

#include <map>
#include <set>
#include <string>

#include "base/failure.hpp"
#include "core/scheduler/transaction.hpp"

namespace berth::core {

/// The tokens for HTTP, each known only by its digest. A method that takes a query answers it.
class Tokens {
 public:
  explicit Tokens(Transaction& txn) : txn_(txn) {}

  void load(const pb::Token& token) { tokens_[token.digest()] = token; }

  pb::Envelope add(const Query& query);
  [[nodiscard]] pb::Envelope list(const Query& query) const;
  pb::Envelope revoke(const Query& query);

  void revoke_made_with(const std::set<std::string>& certificates);
  void expire();

  /// Whose rights the token gives. A digest proves nothing, so only an admin on the socket, who has
  /// seen the secret, may be its `bearer`.
  [[nodiscard]] Expected<Caller> holder_of(const std::string& digest, const Caller& bearer) const;

 private:
  template <class Predicate>
  pb::TokenList remove_if(Predicate is_gone);

  Transaction& txn_;
  std::map<std::string, pb::Token> tokens_;
  Duration swept_at_{0};
};

}  // namespace berth::core
