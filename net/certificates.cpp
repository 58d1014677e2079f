#include "net/certificates.hpp"

#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <array>
#include <vector>

#include "net/openssl.hpp"

namespace berth::net {
namespace {

using Number = std::unique_ptr<BIGNUM, Freeing<BN_free>>;
using Extensions = std::vector<std::pair<int, const char*>>;

/// In the order of Role.
constexpr std::array<std::string_view, 4> kRoles{"scheduler", "node", "user", "admin"};
constexpr std::chrono::seconds kAuthorityValidity = std::chrono::years(30);
/// A host whose clock is this far behind still takes a new certificate.
constexpr std::chrono::seconds kClockSlack = std::chrono::days(1);
constexpr int kSerialBits = 120;

bool add_to_subject(X509* certificate, int field, const std::string& text) {
  return X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), field, MBSTRING_UTF8,
                                    reinterpret_cast<const unsigned char*>(text.data()),
                                    static_cast<int>(text.size()), -1, 0) == 1;
}

std::string subject_field(const X509* certificate, int field) {
  const X509_NAME* subject = X509_get_subject_name(certificate);
  const int position = X509_NAME_get_index_by_NID(subject, field, -1);
  if (position < 0) return {};
  const ASN1_STRING* text = X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, position));
  return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(text)),
          static_cast<std::size_t>(ASN1_STRING_length(text))};
}

/// A new key and its certificate, signed by `issuer` or else by itself.
Expected<PemFile> create(const PemFile* issuer, const std::string& unit, const std::string& name,
                         std::chrono::seconds validity, const Extensions& extensions) {
  PemFile made{Key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256")), Certificate(X509_new())};
  const PemFile& signer = issuer != nullptr ? *issuer : made;
  X509* own = made.own.get();
  const Number serial(BN_new());
  bool done = made.key && made.own && serial && X509_set_version(own, X509_VERSION_3) == 1 &&
              BN_rand(serial.get(), kSerialBits, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
              BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(own)) != nullptr &&
              X509_gmtime_adj(X509_getm_notBefore(own), -kClockSlack.count()) != nullptr &&
              X509_gmtime_adj(X509_getm_notAfter(own), validity.count()) != nullptr &&
              add_to_subject(own, NID_organizationalUnitName, unit) &&
              add_to_subject(own, NID_commonName, name) &&
              X509_set_issuer_name(own, X509_get_subject_name(signer.own.get())) == 1 &&
              X509_set_pubkey(own, made.key.get()) == 1;
  X509V3_CTX context{};
  X509V3_set_ctx(&context, signer.own.get(), own, nullptr, nullptr, 0);
  for (const auto& [kind, value] : extensions) {
    if (!done) break;
    const std::unique_ptr<X509_EXTENSION, Freeing<X509_EXTENSION_free>> extension(
        X509V3_EXT_conf_nid(nullptr, &context, kind, value));
    done = extension && X509_add_ext(own, extension.get(), -1) == 1;
  }
  if (!done || X509_sign(own, signer.key.get(), EVP_sha256()) == 0) {
    return tl::unexpected("cannot make a certificate: " + openssl_error());
  }
  return made;
}

Expected<std::string> to_pem(const PemFile& file, const X509* authority) {
  const Bio text(BIO_new(BIO_s_mem()));
  if (PEM_write_bio_PrivateKey(text.get(), file.key.get(), nullptr, nullptr, 0, nullptr, nullptr) !=
          1 ||
      PEM_write_bio_X509(text.get(), file.own.get()) != 1 ||
      (authority != nullptr && PEM_write_bio_X509(text.get(), authority) != 1)) {
    return tl::unexpected("cannot encode a certificate: " + openssl_error());
  }
  std::string pem(BIO_ctrl_pending(text.get()), '\0');
  BIO_read(text.get(), pem.data(), static_cast<int>(pem.size()));
  return pem;
}

std::string hex_of(const BIGNUM* number) {
  char* digits = number != nullptr ? BN_bn2hex(number) : nullptr;
  std::string text = digits != nullptr ? digits : "";
  OPENSSL_free(digits);
  return text;
}

}  // namespace

std::string name_of(Role role) {
  return std::string(kRoles.at(static_cast<std::size_t>(role)));
}

std::optional<Role> parse_role(std::string_view text) {
  const auto* found = std::ranges::find(kRoles, text);
  if (found == kRoles.end()) return std::nullopt;
  return static_cast<Role>(found - kRoles.begin());
}

std::string openssl_error() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "OpenSSL gives no reason";
}

PemFile parse_pem(std::string_view text) {
  const auto open = [&] {
    return Bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
  };
  const auto no_password = [](char*, int, int, void*) { return -1; };
  PemFile file{Key(PEM_read_bio_PrivateKey(open().get(), nullptr, no_password, nullptr))};
  const Bio certificates = open();
  file.own.reset(PEM_read_bio_X509(certificates.get(), nullptr, no_password, nullptr));
  file.authority.reset(PEM_read_bio_X509(certificates.get(), nullptr, no_password, nullptr));
  ERR_clear_error();
  return file;
}

std::optional<Identity> identity_in(const X509* certificate) {
  if (certificate == nullptr) return std::nullopt;
  const auto role = parse_role(subject_field(certificate, NID_organizationalUnitName));
  std::string name = subject_field(certificate, NID_commonName);
  if (!role || name.empty() || name.find('\0') != std::string::npos) return std::nullopt;
  const Number serial(ASN1_INTEGER_to_BN(X509_get0_serialNumber(certificate), nullptr));
  std::tm end{};
  if (ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &end) != 1) return std::nullopt;
  return Identity{*role, std::move(name), hex_of(serial.get()), ::timegm(&end) * 1000};
}

Expected<std::string> make_authority() {
  // Two clusters' authorities differ in name, so that a mix-up is reported as an unknown issuer.
  const Number tag(BN_new());
  BN_rand(tag.get(), 48, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY);
  return create(nullptr, "authority", "Berth " + hex_of(tag.get()), kAuthorityValidity,
                {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                 {NID_key_usage, "critical,keyCertSign"},
                 {NID_subject_key_identifier, "hash"}})
      .and_then([](const PemFile& made) { return to_pem(made, nullptr); });
}

Expected<Issued> issue_certificate(std::string_view authority_pem, Role role,
                                   const std::string& name, std::chrono::seconds validity) {
  const PemFile authority = parse_pem(authority_pem);
  if (!authority.key || !authority.own || X509_check_ca(authority.own.get()) != 1) {
    return tl::unexpected(std::string("the authority's key or certificate cannot be read"));
  }
  // Only the scheduler's certificate can serve, so no holder of another can pose as the scheduler.
  return create(&authority, name_of(role), name, validity,
                {{NID_basic_constraints, "critical,CA:FALSE"},
                 {NID_key_usage, "critical,digitalSignature"},
                 {NID_ext_key_usage, role == Role::scheduler ? "serverAuth" : "clientAuth"},
                 {NID_authority_key_identifier, "keyid"}})
      .and_then([&](const PemFile& made) {
        return to_pem(made, authority.own.get()).map([&](std::string pem) {
          return Issued{identity_in(made.own.get()).value_or(Identity()), std::move(pem)};
        });
      });
}

}  // namespace berth::net
