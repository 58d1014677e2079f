// `berth token`. The secret is made here, and the scheduler learns only its digest.

#include "base/amounts.hpp"
#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/views/sharing.hpp"
#include "native/sys/process.hpp"
#include "net/digest.hpp"
#include "tools/berth/command_line/flags.hpp"
#include "tools/common/json.hpp"
#include "tools/common/names.hpp"
#include "tools/common/table.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

struct TokenOptions {
  std::string name;
  std::string valid = "30d";
  bool url = false;  ///< Print a link that opens the web page signed in.
  bool json = false;
};

constexpr std::size_t kSecretBytes = 24;
/// The prefix lets a scanner recognise a token that has leaked into a log or a repository.
constexpr const char* kSecretPrefix = "berth_";

std::string tokens_text(const pb::TokenList& tokens) {
  if (tokens.tokens().empty()) return "There are no tokens. 'berth token' makes one.\n";
  Table table({"ID", "USER", "RIGHTS", "CREATED", "EXPIRES", "NAME"});
  for (const auto& token : tokens.tokens()) {
    table.add({token.digest(), user_name(token.user()), token.admin() ? "admin" : "user",
               local_time(token.created_at()), local_time(token.expires_at()), token.name()});
  }
  return table.render();
}

int create_token(const TokenOptions& options) {
  const auto valid = parse_duration(options.valid);
  if (!valid) return complain("--valid: " + valid.error().message, kExitUsage);
  Client client;
  const auto stats = client.protocol().stats();
  if (!stats) return complain(stats.error().message);
  if (stats->web_address().empty())
    return complain("this scheduler serves no HTTP, since its configuration has 'http: false'");

  const std::string secret = kSecretPrefix + native::random_hex(kSecretBytes);
  pb::AddToken request;
  request.set_digest(net::sha256_of(secret));
  request.set_name(options.name);
  request.set_valid_ms(valid->count());
  const auto token = client.protocol().add_token(request);
  if (!token) return complain(token.error().message);

  // A browser keeps what follows the '#' to itself.
  const std::string link = fmt::format("{}/#token={}", stats->web_address(), secret);
  if (options.json) {
    Json json = views::token_json(*token, this_host());
    json["token"] = secret;
    json["address"] = stats->web_address();
    json["url"] = link;
    print_json(json);
  } else {
    print(printable(options.url ? link : secret) + '\n');
  }
  return 0;
}

int list_tokens(bool json) {
  const auto tokens = Client().protocol().list_tokens();
  if (!tokens) return complain(tokens.error().message);
  json ? print_json(views::tokens_json(*tokens, this_host())) : print(tokens_text(*tokens));
  return 0;
}

int revoke_token(const std::string& id) {
  if (!is_plain_name(id))
    return complain(fmt::format("'{}' is not a token's id; 'berth token list' lists them", id),
                    kExitUsage);
  const auto token = Client().protocol().revoke_token(id);
  if (!token) return complain(token.error().message);
  print(fmt::format("Token {} is revoked.\n", printable(token->digest())));
  return 0;
}

int token(Flags& flags) {
  TokenOptions options;
  std::string id;
  for (Flags making : {flags, flags.action("create", "Make one, which is also the default")}) {
    making.option("--name", options.name, "TEXT", "What it is for, as listings show it");
    making.option("--valid", options.valid, "TIME", "How long it lasts (default 30d, most 3650d)");
    making.flag("--url", options.url, "Print a link that opens the web page signed in");
    making.json(options.json);
  }
  flags.action("list", "List your tokens or, for an admin, everyone's").json(options.json);
  flags.action("revoke", "End a token now")
      .option("ID", id, "", "As 'berth token list' shows it")
      .required();
  return flags.then([&] {
    const std::string action = flags.chosen_action();
    if (action == "list") return list_tokens(options.json);
    return action == "revoke" ? revoke_token(id) : create_token(options);
  });
}

}  // namespace

extern const Command kTokenCommand{
    "token", "Make, list and revoke the tokens that the web page and the HTTP API need",
    "  berth token --url\n  berth token --name nightly --valid 365d\n  berth token list\n"
    "  berth token revoke 3f9c0a51d2e7",
    token};

}  // namespace berth::tools
