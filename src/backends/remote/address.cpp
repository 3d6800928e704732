#include "backends/remote/address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <optional>

#include "plait/base/error.h"
#include "plait/base/replace_file.h"

namespace plait::remote {
namespace {

std::optional<in6_addr> as_ipv6(const std::string& host) {
  in6_addr address{};
  const bool is_ipv6 = host.starts_with('[') && host.ends_with(']') &&
                       inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &address) == 1;
  return is_ipv6 ? std::optional(address) : std::nullopt;
}

/// Some names would mean other kinds of socket to someone who knows gRPC, such as "unix:8470" for a file.
bool is_host(const std::string& host) {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
  constexpr std::string_view schemes[] = {"unix", "unix-abstract", "vsock", "external"};
  if (as_ipv6(host)) return true;
  return !host.empty() && host.find_first_not_of(letters) == std::string::npos &&
         std::ranges::count(schemes, host) == 0;
}

}  // namespace

Address Address::parse(std::string_view op, std::string_view text) {
  const std::size_t colon = std::min(text.rfind(':'), text.size());
  Address address{std::string(text.substr(0, colon)), -1};
  const std::string_view port = text.substr(std::min(colon + 1, text.size()));
  const bool is_number = std::from_chars(port.begin(), port.end(), address.port).ptr == port.end();
  if (!is_host(address.host) || !is_number || address.port < 0 || address.port > 65535) {
    fail(op, ": \"", text, "\" must be a host and a port, as 127.0.0.1:8470 and [::1]:8470 are");
  }
  for (char& letter : address.host) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return address;
}

bool Address::is_loopback() const {
  if (host == "localhost") return true;
  if (const auto ipv6 = as_ipv6(host)) return IN6_IS_ADDR_LOOPBACK(&*ipv6);
  in_addr ipv4{};
  return inet_pton(AF_INET, host.c_str(), &ipv4) == 1 && ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool Address::is_of_this_machine() const {
  const std::optional<in6_addr> number = as_ipv6(host);
  const sockaddr_in6 ipv6{.sin6_family = AF_INET6, .sin6_addr = number.value_or(in6addr_any)};
  const sockaddr_in ipv4{.sin_family = AF_INET, .sin_addr = {inet_addr(host.c_str())}};
  const detail::Descriptor probe(socket(number ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return number ? bind(probe.number, reinterpret_cast<const sockaddr*>(&ipv6), sizeof(ipv6)) == 0
                : bind(probe.number, reinterpret_cast<const sockaddr*>(&ipv4), sizeof(ipv4)) == 0;
}

std::vector<Address> Address::resolve(std::string_view op) const {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const std::string name = as_ipv6(host) ? host.substr(1, host.size() - 2) : host;
  const int error = getaddrinfo(name.c_str(), nullptr, &wanted, &first);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<Address> found;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    char digits[NI_MAXHOST];
    if (getnameinfo(each->ai_addr, each->ai_addrlen, digits, sizeof(digits), nullptr, 0, NI_NUMERICHOST) != 0) continue;
    const Address numeric{each->ai_family == AF_INET6 ? detail::text("[", digits, "]") : digits, port};
    const bool is_new = std::ranges::count(found, numeric.host, &Address::host) == 0;
    if (is_new && (numeric.is_loopback() || !is_loopback())) found.push_back(numeric);
  }
  if (!found.empty()) return found;
  fail(op, ": cannot find the host ", host, ": ", error != 0 ? gai_strerror(error) : "it has no suitable address");
}

std::string to_string(const Address& address) { return detail::text(address.host, ":", address.port); }

}  // namespace plait::remote
