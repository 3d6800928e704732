#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace plait::remote {

inline constexpr std::string_view scheme = "grpc://";

/// A host and a port.
struct Address {
  /// A name or a numeric address. IPv6 keeps its brackets.
  std::string host;
  int port = 0;

  /// Reads "host:port", or throws in the name of `op`.
  static Address parse(std::string_view op, std::string_view text);
  /// Whether the host is "localhost" or a numeric address that never leaves this machine. It asks no name server.
  bool is_loopback() const;
  /// Whether a socket could listen on this numeric address.
  bool is_of_this_machine() const;
  /// The numeric addresses that the system's resolver gives, as it would to any program. Those of a loopback host are
  /// all loopback ones. Throws in the name of `op` if there is none.
  std::vector<Address> resolve(std::string_view op) const;
};

std::string to_string(const Address& address);

}  // namespace plait::remote
