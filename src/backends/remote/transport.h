#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backends/remote/address.h"
#include "backends/remote/bytes.h"

// All that Plait needs of gRPC: streams of messages in both directions.
namespace plait::remote {

using Message = std::vector<Piece>;

/// A longer message ends its stream.
inline constexpr std::size_t longest_message = std::size_t{4} << 20;

/// One call of the method /plait.Worker/Session. No method blocks, and each is safe on any thread.
class Stream {
 public:
  /// Called on gRPC's threads.
  class Events {
   public:
    virtual void received(Message message) = 0;
    virtual void sent() = 0;
    /// Nothing is received after this.
    virtual void ended(const std::string& reason) = 0;

   protected:
    ~Events() = default;
  };

  virtual ~Stream() = default;
  virtual void start(std::weak_ptr<Events> events) = 0;
  /// The next message must wait for `Events::sent`.
  virtual void send(Message message) = 0;
  /// A client is told its worker's reason.
  virtual void close(const std::string& reason) = 0;
};

/// A stream on a new connection, which ends if the other side is silent for `stall_timeout` after a ping. It uses TLS
/// if there are `trusted_certificates`.
std::shared_ptr<Stream> dial(const Address& address, const std::string& trusted_certificates,
                             std::chrono::milliseconds stall_timeout);

/// Accepts streams until it is destroyed, which ends them all.
class Listener {
 public:
  using Accept = std::function<void(std::shared_ptr<Stream>)>;

  /// It uses TLS if there is a `certificate_chain`. `accept` is called on gRPC's threads.
  Listener(const Address& address, const std::string& certificate_chain, const std::string& private_key, Accept accept);
  ~Listener();

  int port() const;

 private:
  class Server;
  std::unique_ptr<Server> server_;
};

}  // namespace plait::remote
