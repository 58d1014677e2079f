#pragma once

// Ownership of OpenSSL's objects, for the files that use it.

#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>
#include <string>

#include "net/certificates.hpp"

namespace berth::net {

template <auto Free>
struct Freeing {
  template <class T>
  void operator()(T* object) const {
    Free(object);
  }
};

using Bio = std::unique_ptr<BIO, Freeing<BIO_free>>;
using Key = std::unique_ptr<EVP_PKEY, Freeing<EVP_PKEY_free>>;
using Certificate = std::unique_ptr<X509, Freeing<X509_free>>;

/// What a certificate file holds. A part that is missing is null.
struct PemFile {
  Key key;
  Certificate own;
  Certificate authority;
};

PemFile parse_pem(std::string_view text);

/// Nothing unless the subject has a name and one of the roles.
std::optional<Identity> identity_in(const X509* certificate);

/// The words for the earliest error in this thread's queue, which is then emptied.
std::string openssl_error();

}  // namespace berth::net
