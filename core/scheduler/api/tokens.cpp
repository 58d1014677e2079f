#include "core/scheduler/api/tokens.hpp"

#include <algorithm>

namespace berth::core {
namespace {

constexpr std::size_t kDigestDigits = 64;
constexpr std::size_t kIdDigits = 12;
constexpr std::size_t kMaxNameBytes = 256;
constexpr std::ptrdiff_t kMaxTokensPerUser = 100;
constexpr Duration kLongestValidity = std::chrono::days(3650);
constexpr Duration kSweepInterval = std::chrono::minutes(1);

std::string id_of(const pb::Token& token) {
  return token.digest().substr(0, kIdDigits);
}

pb::Envelope listing(pb::TokenList list) {
  for (auto& token : *list.mutable_tokens()) token.set_digest(id_of(token));
  std::ranges::sort(*list.mutable_tokens(), {}, &pb::Token::created_at);
  pb::Envelope reply;
  *reply.mutable_token_list() = std::move(list);
  return reply;
}

}  // namespace

template <class Predicate>
pb::TokenList Tokens::remove_if(Predicate is_gone) {
  pb::TokenList removed;
  for (const auto& [digest, token] : tokens_) {
    if (is_gone(token)) *removed.add_tokens() = token;
  }
  for (const auto& token : removed.tokens()) {
    *erase(txn_.writes()).mutable_token() = token;
    tokens_.erase(token.digest());
  }
  return removed;
}

pb::Envelope Tokens::add(const Query& query) {
  const Caller& caller = query.caller;
  const pb::AddToken& request = query.request.add_token();
  if (caller.by_token)
    return failure(pb::Failure::DENIED, "a token cannot make another; use 'berth token'");
  if (request.digest().size() != kDigestDigits ||
      request.digest().find_first_not_of("0123456789abcdef") != std::string::npos)
    return failure(pb::Failure::INVALID, "a token's digest is a SHA-256 in hexadecimal");
  if (request.name().size() > kMaxNameBytes)
    return failure(pb::Failure::INVALID, fmt::format("a name has at most {} bytes", kMaxNameBytes));
  if (request.valid_ms() <= 0 || request.valid_ms() > kLongestValidity.count()) {
    return failure(pb::Failure::INVALID,
                   fmt::format("a token is valid for more than 0 and at most {}",
                               format_duration(kLongestValidity)));
  }
  const pb::User user = user_of(caller);
  const auto is_own = [&](const auto& entry) { return same_user(entry.second.user(), user); };
  auto known = tokens_.find(request.digest());
  if (known != tokens_.end() && !is_own(*known))
    return failure(pb::Failure::DENIED, "another user has this token");
  if (known == tokens_.end()) {
    if (std::ranges::count_if(tokens_, is_own) >= kMaxTokensPerUser) {
      return failure(pb::Failure::LIMIT,
                     fmt::format("{} has {} tokens, which is the limit; revoke some",
                                 label_of(user), kMaxTokensPerUser));
    }
    pb::Token& token = *put(txn_.writes()).mutable_token();
    token.set_digest(request.digest());
    token.set_name(request.name());
    *token.mutable_user() = user;
    token.set_admin(caller.admin);
    token.set_certificate(caller.certificate);
    token.set_created_at(txn_.now().wall_ms);
    token.set_expires_at(std::min(txn_.now().wall_ms + request.valid_ms(),
                                  caller.remote ? caller.certificate_ends_at : INT64_MAX));
    known = tokens_.emplace(token.digest(), token).first;
  }
  pb::TokenList list;
  *list.add_tokens() = known->second;
  return listing(std::move(list));
}

pb::Envelope Tokens::list(const Query& query) const {
  pb::TokenList list;
  for (const auto& [digest, token] : tokens_) {
    if (may_control(query.caller, token.user())) *list.add_tokens() = token;
  }
  return listing(std::move(list));
}

pb::Envelope Tokens::revoke(const Query& query) {
  pb::TokenList removed = remove_if([&](const pb::Token& token) {
    return id_of(token) == query.request.revoke_token().id() &&
           may_control(query.caller, token.user());
  });
  if (!removed.tokens().empty()) return listing(std::move(removed));
  return failure(pb::Failure::NOT_FOUND,
                 "you have no token with this id; 'berth token list' lists them");
}

void Tokens::revoke_made_with(const std::set<std::string>& certificates) {
  remove_if([&](const pb::Token& token) { return certificates.contains(token.certificate()); });
}

void Tokens::expire() {
  if (txn_.now().uptime - swept_at_ < kSweepInterval) return;
  swept_at_ = txn_.now().uptime;
  remove_if([&](const pb::Token& token) { return token.expires_at() <= txn_.now().wall_ms; });
}

Expected<Caller> Tokens::holder_of(const std::string& digest, const Caller& bearer) const {
  if (!bearer.admin || bearer.remote) return fail("tokens are only for HTTP");
  const auto found = tokens_.find(digest);
  if (found == tokens_.end() || found->second.expires_at() <= txn_.now().wall_ms)
    return fail("the token is unknown, revoked or expired; 'berth token' makes a new one");
  const pb::Token& token = found->second;
  return Caller{.uid = token.user().uid(),
                .gid = token.user().gid(),
                .admin = token.admin(),
                .name = token.user().name(),
                .remote = token.user().uid() == kNoUid,
                .certificate = token.certificate(),
                .by_token = true};
}

}  // namespace berth::core
