#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tl/expected.hpp>
#include <vector>

namespace berth::http {

struct Response {
  int status = 200;
  std::string content_type;
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
  std::string etag;
  std::shared_ptr<void> ticket;  ///< The request counts against a quota until this is destroyed.

  /// A body that is too long to hold in memory has these two in place of `body`. `read_piece`
  /// returns some bytes from an offset on. If it returns none, the connection is closed, which
  /// tells the client that the body is not whole.
  std::uint64_t length = 0;
  std::function<std::string(std::uint64_t offset)> read_piece;
};

/// Builds an error in the API's form. `code` is a word such as "not_found".
Response error_response(int status, std::string_view code, std::string_view message);

struct Request {
  std::string method;
  std::string path;
  std::multimap<std::string, std::string> query;
  /// The names are in lower case. The values of a repeated header are joined with commas.
  std::map<std::string, std::string> headers;
  /// Not a byte of the body is read until this is called.
  std::function<tl::expected<std::string, Response>(std::size_t max_bytes)> read_body;

  [[nodiscard]] std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

}  // namespace berth::http
