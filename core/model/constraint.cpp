#include "core/model/constraint.hpp"

#include <algorithm>
#include <vector>

#include "base/text.hpp"

namespace berth::core {
namespace {

constexpr std::size_t kMaxConstraintBytes = 4096;
constexpr std::size_t kMaxValueBytes = 256;
constexpr int kMaxDepth = 16;

}  // namespace

struct Constraint::Term {
  enum class Kind : std::uint8_t { any_of, all_of, in, not_in };

  Kind kind = Kind::in;
  std::vector<Term> terms;
  std::string key;
  std::vector<std::string> values;

  [[nodiscard]] bool holds_on(const pb::NodeStatus& node) const {
    const auto holds = [&](const Term& term) { return term.holds_on(node); };
    if (kind == Kind::any_of) return std::ranges::any_of(terms, holds);
    if (kind == Kind::all_of) return std::ranges::all_of(terms, holds);
    return (kind == Kind::in) ==
           std::ranges::any_of(node.attributes(), [&](const pb::Attribute& attribute) {
             return attribute.key() == key && std::ranges::count(values, attribute.value()) > 0;
           });
  }
};

class Constraint::Parser {
 public:
  explicit Parser(std::string_view text) : rest_(trim(text)) {}

  Expected<Term> whole() {
    auto term = joined(Term::Kind::any_of, 0);
    if (term && !rest_.empty()) return expected("'and' or 'or'");
    return term;
  }

 private:
  [[nodiscard]] tl::unexpected<Failure> expected(std::string_view what) const {
    if (rest_.empty()) return fail("it ends where {} should follow", what);
    return fail("expected {} at '{}'", what, printable(rest_.substr(0, 40)));
  }

  [[nodiscard]] std::string_view next_word() const {
    return rest_.substr(0, rest_.find_first_of(" \t\r\n()=!,<>&|'\""));
  }

  void skip(std::size_t bytes) { rest_ = trim(rest_.substr(bytes)); }

  bool take_sign(std::string_view sign) {
    if (!rest_.starts_with(sign)) return false;
    skip(sign.size());
    return true;
  }

  bool take_keyword(std::string_view keyword) {
    if (to_lower(next_word()) != keyword) return false;
    skip(keyword.size());
    return true;
  }

  Expected<> take_value(Term& term) {
    const bool quoted = rest_.starts_with('"') || rest_.starts_with('\'');
    const auto end = quoted ? rest_.find(rest_.front(), 1) : next_word().size();
    if (end == rest_.npos) return expected("a closed quotation");
    if (end == 0) return expected("a value");
    term.values.emplace_back(quoted ? rest_.substr(1, end - 1) : next_word());
    skip(quoted ? end + 1 : end);
    return {};
  }

  Expected<Term> joined(Term::Kind kind, int depth) {
    const bool any = kind == Term::Kind::any_of;
    Term term{.kind = kind};
    do {
      auto part = any ? joined(Term::Kind::all_of, depth) : test(depth);
      if (!part) return part;
      term.terms.push_back(std::move(*part));
    } while (take_keyword(any ? "or" : "and"));
    return term;
  }

  Expected<Term> test(int depth) {
    if (take_sign("(")) {
      if (depth == kMaxDepth) return fail("it has more than {} levels of brackets", kMaxDepth);
      auto term = joined(Term::Kind::any_of, depth + 1);
      if (term && !take_sign(")")) return expected("')'");
      return term;
    }
    Term term{.key = std::string(next_word())};
    if (term.key.empty()) return expected("an attribute's name");
    skip(term.key.size());
    const bool unequal = take_sign("!=");
    if (unequal || take_sign("==") || take_sign("=")) {
      if (unequal) term.kind = Term::Kind::not_in;
      return take_value(term).map([&] { return std::move(term); });
    }
    if (take_keyword("not")) term.kind = Term::Kind::not_in;
    if (!take_keyword("in")) return expected("'=', '!=', 'in' or 'not in'");
    if (!take_sign("(")) return expected("a list such as (a, b)");
    do {
      if (const auto taken = take_value(term); !taken) return tl::unexpected(taken.error());
    } while (take_sign(","));
    if (!take_sign(")")) return expected("',' or ')'");
    return term;
  }

  std::string_view rest_;
};

Expected<> check_attribute(std::string_view key, std::string_view value) {
  if (!is_plain_name(key))
    return fail("'{}' is not an attribute's name; {}", printable(key), kPlainNameRule);
  if (key == kNodeAttribute) return fail("the attribute '{}' is always the node's name", key);
  if (value.empty() || value.size() > kMaxValueBytes)
    return fail("the value of {} must have 1 to {} bytes", key, kMaxValueBytes);
  return {};
}

const std::string& attribute_of(const pb::NodeStatus& node, std::string_view key) {
  const auto found = std::ranges::find(node.attributes(), key, &pb::Attribute::key);
  return (found == node.attributes().end() ? pb::Attribute::default_instance() : *found).value();
}

Expected<Constraint> Constraint::parse(std::string_view text) {
  Constraint constraint;
  if (trim(text).empty()) return constraint;
  if (text.size() > kMaxConstraintBytes)
    return fail("a constraint has at most {} bytes", kMaxConstraintBytes);
  auto term = Parser(text).whole();
  if (!term) return fail("the constraint is not valid: {}", term.error().message);
  constraint.root_ = std::make_shared<const Term>(std::move(*term));
  return constraint;
}

bool Constraint::holds_on(const pb::NodeStatus& node) const {
  return !root_ || root_->holds_on(node);
}

}  // namespace berth::core
