// This uses gRPC's C interface. The messages are plain bytes, so the C++ one would only add protobuf, Abseil's headers
// and a minute of compiling.

#include "backends/remote/transport.h"

#include <grpc/byte_buffer_reader.h>
#include <grpc/credentials.h>
#include <grpc/grpc.h>
#include <grpc/impl/channel_arg_names.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <future>
#include <mutex>
#include <utility>

#include "base/immortal.h"
#include "base/threads.h"
#include "plait/base/error.h"

namespace plait::remote {
namespace {

using std::chrono::milliseconds;

constexpr const char* method = "/plait.Worker/Session";
/// Long enough that a client can sit at a debugger's breakpoint for a while.
constexpr milliseconds stall_timeout_of_clients = std::chrono::minutes(10);

/// What to do when an operation of gRPC ends. It deletes itself.
class Completion : grpc_completion_queue_functor {
 public:
  static void* of(std::function<void(bool)> done) {
    return static_cast<grpc_completion_queue_functor*>(new Completion(std::move(done)));
  }

  static void run(grpc_completion_queue_functor* tag, int succeeded) {
    std::unique_ptr<Completion>(static_cast<Completion*>(tag))->done_(succeeded != 0);
  }

 private:
  explicit Completion(std::function<void(bool)> done)
      : grpc_completion_queue_functor{.functor_run = run, .inlineable = 1}, done_(std::move(done)) {}

  std::function<void(bool)> done_;
};

/// gRPC is never shut down, so tensors may be dropped while the process exits.
struct Library {
  Library() {
    // gRPC reads into small blocks from malloc, and glibc would return them to the system after each message, at the
    // cost of a page fault for every 4 KiB received. Once it has freed a large block, it keeps twice as much.
    void* volatile large = std::malloc(4 * longest_message);
    std::free(large);
    grpc_init();
    queue = grpc_completion_queue_create_for_callback(nullptr, nullptr);
  }
  grpc_completion_queue* queue;
};

grpc_completion_queue* queue() { return detail::immortal<Library>().queue; }

std::string_view view(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

std::shared_ptr<grpc_byte_buffer> to_buffer(Message message) {
  std::vector<grpc_slice> slices;
  for (Piece& piece : message) {
    const auto* held = new Piece(std::move(piece));
    slices.push_back(grpc_slice_new_with_user_data(
        const_cast<char*>(held->bytes.data()), held->bytes.size(), [](void* done) { delete static_cast<Piece*>(done); },
        const_cast<Piece*>(held)));
  }
  grpc_byte_buffer* buffer = grpc_raw_byte_buffer_create(slices.data(), slices.size());
  for (const grpc_slice& slice : slices) grpc_slice_unref(slice);
  return {buffer, grpc_byte_buffer_destroy};
}

Message to_message(grpc_byte_buffer* buffer) {
  const std::shared_ptr<const void> owner(buffer, grpc_byte_buffer_destroy);
  Message message;
  grpc_byte_buffer_reader reader;
  grpc_byte_buffer_reader_init(&reader, buffer);
  for (grpc_slice* slice = nullptr; grpc_byte_buffer_reader_peek(&reader, &slice) != 0;) {
    message.push_back({owner, view(*slice)});
  }
  grpc_byte_buffer_reader_destroy(&reader);
  return message;
}

/// The settings of a connection. Those that only one side knows are ignored by the other.
class Settings {
 public:
  explicit Settings(milliseconds stall_timeout) {
    const auto timeout = static_cast<int>(std::clamp<std::int64_t>(stall_timeout.count(), 4, INT_MAX / 4));
    // A pause may begin just as a ping arrives, so each ping gets the whole timeout.
    set(GRPC_ARG_KEEPALIVE_TIME_MS, timeout / 4);
    set(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, timeout);
    set("grpc.http2.ping_timeout_ms", timeout);  // For the pings that measure bandwidth, which hold the others up.
    set(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, std::max(timeout, 20'000));  // This is the time allowed for connecting.
    set(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    set(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    set(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, longest_message);
    set(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, longest_message);
    set(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 2 * longest_message);
    set(GRPC_ARG_MAX_CONCURRENT_STREAMS, 1);
    set(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 10'000);
    set(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
    set(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE);
    // A second worker on a port must fail, and a client must reach the address that it names and no other.
    set(GRPC_ARG_ALLOW_REUSEPORT, 0);
    set(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    set(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
    set(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    set(GRPC_ARG_ENABLE_RETRIES, 0);
    set(GRPC_ARG_ENABLE_CHANNELZ, 0);
  }

  /// The name that a worker's certificate must have. It must outlive this.
  Settings& with_authority(const std::string& name) {
    list_.push_back(
        {GRPC_ARG_STRING, const_cast<char*>(GRPC_ARG_DEFAULT_AUTHORITY), {.string = const_cast<char*>(name.c_str())}});
    return *this;
  }

  const grpc_channel_args* get() {
    all_ = {list_.size(), list_.data()};
    return &all_;
  }

 private:
  void set(const char* key, int value) {
    list_.push_back({GRPC_ARG_INTEGER, const_cast<char*>(key), {.integer = value}});
  }

  std::vector<grpc_arg> list_;
  grpc_channel_args all_{};
};

/// gRPC's own resolver knows only DNS and /etc/hosts, so it is given numbers. They must all be of one family.
std::string target_of(const Address& address) {
  const std::vector<Address> found = address.resolve("connect");
  const auto is_ipv6 = [](const Address& each) { return each.host.starts_with('['); };
  const bool has_ipv6 = std::ranges::any_of(found, is_ipv6);
  std::string target = has_ipv6 ? "ipv6:" : "ipv4:";
  for (const Address& each : found) {
    target += to_string(has_ipv6 && !is_ipv6(each) ? Address{"[::ffff:" + each.host + "]", each.port} : each) + ',';
  }
  target.pop_back();
  return target;
}

/// What the two sides of a stream have in common. Each operation in progress keeps it alive.
class Call : public Stream, public std::enable_shared_from_this<Call> {
 public:
  explicit Call(grpc_call* call) : call_(call) {}
  ~Call() override { grpc_call_unref(call_); }

  void start(std::weak_ptr<Events> events) override {
    events_ = std::move(events);
    begin({.op = GRPC_OP_SEND_INITIAL_METADATA});
    receive();
  }

  void send(Message message) override {
    const std::shared_ptr<grpc_byte_buffer> buffer = to_buffer(std::move(message));
    const std::scoped_lock lock(sending_);
    if (closed_) return;
    begin({.op = GRPC_OP_SEND_MESSAGE, .data = {.send_message = {buffer.get()}}}, [this, buffer](bool succeeded) {
      if (const auto events = events_.lock(); events && succeeded) events->sent();
    });
  }

  void close(const std::string& reason) final {
    const std::scoped_lock lock(sending_);
    if (!std::exchange(closed_, true)) hang_up(reason);
  }

 protected:
  virtual void hang_up(const std::string& reason) = 0;
  /// Called after the last message. It leads to `end`.
  virtual void find_reason() = 0;

  void end(const std::string& reason) {
    if (const auto events = events_.lock()) events->ended(reason);
  }

  void begin(const grpc_op& operation, std::function<void(bool)> done = nullptr) {
    void* tag = Completion::of([self = shared_from_this(), done = std::move(done)](bool succeeded) {
      try {
        if (done) done(succeeded);
      } catch (const std::bad_alloc&) {  // On gRPC's thread it would end the process.
        self->end("out of memory");
      }
    });
    if (grpc_call_start_batch(call_, &operation, 1, tag, nullptr) != GRPC_CALL_OK) {
      Completion::run(static_cast<grpc_completion_queue_functor*>(tag), 0);
    }
  }

  grpc_call* const call_;

 private:
  void receive() {
    begin({.op = GRPC_OP_RECV_MESSAGE, .data = {.recv_message = {&incoming_}}}, [this](bool /*succeeded*/) {
      if (incoming_ == nullptr) return find_reason();
      Message message = to_message(std::exchange(incoming_, nullptr));
      if (const auto events = events_.lock()) events->received(std::move(message));
      receive();
    });
  }

  std::weak_ptr<Events> events_;
  grpc_byte_buffer* incoming_ = nullptr;
  /// gRPC may complete a send, and so start the next, before the first has returned.
  std::recursive_mutex sending_;
  bool closed_ = false;
};

class ClientCall final : public Call {
 public:
  using Call::Call;
  ~ClientCall() override {
    grpc_slice_unref(details_);
    grpc_metadata_array_destroy(&leading_);
    grpc_metadata_array_destroy(&trailing_);
  }

  void start(std::weak_ptr<Events> events) override {
    Call::start(std::move(events));
    begin({.op = GRPC_OP_RECV_INITIAL_METADATA, .data = {.recv_initial_metadata = {&leading_}}});
  }

 private:
  void hang_up(const std::string& /*reason*/) override { grpc_call_cancel(call_, nullptr); }

  void find_reason() override {
    begin({.op = GRPC_OP_RECV_STATUS_ON_CLIENT, .data = {.recv_status_on_client = {&trailing_, &status_, &details_}}},
          [this](bool /*succeeded*/) {
            const bool is_workers_reason = status_ == GRPC_STATUS_ABORTED;
            end(detail::text(is_workers_reason ? "" : "the worker cannot be reached: ", view(details_)));
          });
  }

  grpc_metadata_array leading_{}, trailing_{};
  grpc_status_code status_ = GRPC_STATUS_UNKNOWN;
  grpc_slice details_ = grpc_empty_slice();
};

class ServerCall final : public Call {
 public:
  explicit ServerCall(grpc_call* call) : Call(call) {}

 private:
  void hang_up(const std::string& reason) override {
    reason_ = reason;
    details_ = grpc_slice_from_static_buffer(reason_.data(), reason_.size());
    begin({.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
           .data = {.send_status_from_server = {.status = GRPC_STATUS_ABORTED, .status_details = &details_}}});
    begin({.op = GRPC_OP_RECV_CLOSE_ON_SERVER, .data = {.recv_close_on_server = {&cancelled_}}});
  }

  void find_reason() override { end("the client has left"); }

  std::string reason_;
  grpc_slice details_{};
  int cancelled_ = 0;
};

}  // namespace

std::shared_ptr<Stream> dial(const Address& address, const std::string& trusted_certificates,
                             milliseconds stall_timeout) {
  const std::string target = target_of(address), name = to_string(address);
  const detail::ThreadStartScope scope;
  grpc_completion_queue* completions = queue();
  grpc_channel_credentials* credentials =
      trusted_certificates.empty()
          ? grpc_insecure_credentials_create()
          : grpc_ssl_credentials_create_ex(trusted_certificates.c_str(), nullptr, nullptr, nullptr);
  grpc_channel* channel =
      grpc_channel_create(target.c_str(), credentials, Settings(stall_timeout).with_authority(name).get());
  grpc_channel_credentials_release(credentials);
  const std::shared_ptr<grpc_channel> connection(channel, grpc_channel_destroy);
  const auto call = std::make_shared<ClientCall>(
      grpc_channel_create_call(channel, nullptr, 0, completions, grpc_slice_from_static_string(method), nullptr,
                               gpr_inf_future(GPR_CLOCK_MONOTONIC), nullptr));
  return {call.get(), [call, connection](Stream*) {}};
}

class Listener::Server {
 public:
  Server(const Address& address, const std::string& certificate_chain, const std::string& private_key, Accept accept)
      : accept_(std::move(accept)) {
    const std::vector<Address> found = address.resolve("worker");
    const detail::ThreadStartScope scope;
    grpc_completion_queue* completions = queue();
    server_ = grpc_server_create(Settings(stall_timeout_of_clients).get(), nullptr);
    grpc_server_register_completion_queue(server_, completions, nullptr);
    session_method_ = grpc_server_register_method(server_, method, nullptr, GRPC_SRM_PAYLOAD_NONE, 0);
    grpc_ssl_pem_key_cert_pair identity{private_key.c_str(), certificate_chain.c_str()};
    grpc_server_credentials* credentials =
        certificate_chain.empty() ? grpc_insecure_server_credentials_create()
                                  : grpc_ssl_server_credentials_create_ex(
                                        nullptr, &identity, 1, GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE, nullptr);
    // The first address settles the port. A name may list others that this machine lacks, as ::1 without IPv6.
    for (const Address& each : found) {
      if (found.size() > 1 && !each.is_of_this_machine()) continue;
      port = grpc_server_add_http2_port(server_, to_string(Address{each.host, port > 0 ? port : each.port}).c_str(),
                                        credentials);
      if (port <= 0) break;
    }
    grpc_server_credentials_release(credentials);
    if (port <= 0) {
      grpc_server_destroy(server_);
      fail("worker: cannot listen on ", address, "; check that the port is free",
           certificate_chain.empty() ? "" : ", and that the key and the certificate are PEM text and belong together");
    }
    grpc_server_start(server_);
    await_client();
  }

  ~Server() {
    const auto stopped = std::make_shared<std::promise<void>>();
    grpc_server_shutdown_and_notify(server_, queue(), Completion::of([stopped](bool) { stopped->set_value(); }));
    grpc_server_cancel_all_calls(server_);
    stopped->get_future().wait();
    no_more_clients_->get_future().wait();
    grpc_server_destroy(server_);
  }

  int port = 0;

 private:
  void await_client() {
    void* tag = Completion::of([this, no_more_clients = no_more_clients_](bool has_come) {
      grpc_metadata_array_destroy(&metadata_);
      metadata_ = {};
      if (!has_come) return no_more_clients->set_value();
      try {
        accept_(std::make_shared<ServerCall>(call_));
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): this client is dropped, and the others go on.
      }
      await_client();
    });
    grpc_server_request_registered_call(server_, session_method_, &call_, &deadline_, &metadata_, nullptr, queue(),
                                        queue(), tag);
  }

  Accept accept_;
  grpc_server* server_ = nullptr;
  void* session_method_ = nullptr;
  std::shared_ptr<std::promise<void>> no_more_clients_ = std::make_shared<std::promise<void>>();
  // What gRPC says about the next client.
  grpc_call* call_ = nullptr;
  gpr_timespec deadline_{};
  grpc_metadata_array metadata_{};
};

Listener::Listener(const Address& address, const std::string& certificate_chain, const std::string& private_key,
                   Accept accept)
    : server_(std::make_unique<Server>(address, certificate_chain, private_key, std::move(accept))) {}

Listener::~Listener() = default;

int Listener::port() const { return server_->port; }

}  // namespace plait::remote
