#include "plait/runtime/worker.h"

#include <unistd.h>

#include <algorithm>
#include <list>
#include <optional>
#include <thread>
#include <tuple>
#include <utility>

#include "backends/remote/session.h"
#include "base/allowance.h"
#include "base/threads.h"
#include "plait/base/stack.h"
#include "runtime/platforms.h"

namespace plait::remote {
namespace {

constexpr std::size_t shortest_token = 16;
/// Connections that have yet to show a token. One more ends the oldest, so strangers cannot shut a client out.
constexpr int most_strangers = 64;

Address checked_address(const WorkerOptions& options) {
  const Address address = Address::parse("worker", options.listen);
  if (!address.is_loopback() && (options.token.empty() || options.certificate_chain.empty())) {
    fail("worker: ", address, " is not a loopback address, so it needs TLS and a token; ",
         "give a certificate, its key and a token, or listen on 127.0.0.1");
  }
  if (options.certificate_chain.empty() != options.private_key.empty()) {
    fail("worker: TLS needs both a certificate and its private key");
  }
  if (!options.token.empty() && options.token.size() < shortest_token) {
    fail("worker: a token needs at least ", shortest_token, " bytes, but has ", options.token.size());
  }
  if (options.devices.empty()) fail("worker: it needs a device to offer");
  for (const Device device : options.devices) {
    if (&device.backend() == &options.devices.front().backend()) continue;
    fail("worker: ", options.devices.front(), " and ", device, " are of two platforms; start a worker for each");
  }
  const Limits& limits = options.limits;
  if (limits.memory == 0 || limits.program_size == 0 || limits.nesting < 1 || !(limits.primitive_work >= 1) ||
      limits.deadline.count() < 1 || limits.clients < 1 || limits.greeting.count() < 1) {
    fail("worker: every limit must be positive");
  }
  return address;
}

}  // namespace

std::size_t Limits::half_of_physical_memory() { return detail::usable_memory() / 2; }

std::string_view platform_of_this_machine() {
  if (runtime::machine_has_tpu()) return "tpu";
  return access("/dev/nvidiactl", F_OK) == 0 ? "gpu" : "cpu";
}

/// A thread for each client.
class Worker::Server {
 public:
  explicit Server(WorkerOptions options) : options_(std::move(options)), memory_("memory", options_.limits.memory) {
    const Address wanted = checked_address(options_);
    listener_.emplace(wanted, options_.certificate_chain, options_.private_key,
                      [this](std::shared_ptr<Stream> stream) { accept(std::move(stream)); });
    address = detail::text(scheme, Address{wanted.host, listener_->port()});
  }

  ~Server() {
    std::unique_lock lock(mutex_);
    is_stopping_ = true;
    const std::list<Visit> ending = std::exchange(visits_, {});
    lock.unlock();
    for (const Visit& visit : ending) visit.channel->close("the worker has stopped");
  }

  std::string address;
  const pid_t process = getpid();

 private:
  struct Visit {
    std::shared_ptr<Channel> channel;
    bool is_admitted = false;
    std::atomic<bool> is_over = false;
    std::jthread thread;
  };

  void accept(std::shared_ptr<Stream> stream) {
    const std::shared_ptr<Channel> channel =
        Channel::open(std::move(stream), "a client", std::min(options_.limits.greeting, longest_wait));
    const std::scoped_lock lock(mutex_);
    if (is_stopping_) return;
    visits_.remove_if([](const Visit& visit) { return visit.is_over.load(); });
    const auto is_stranger = [](const Visit& visit) { return !visit.is_admitted && !visit.channel->is_closed(); };
    if (std::ranges::count_if(visits_, is_stranger) >= most_strangers) {
      const auto oldest = std::ranges::find_if(visits_, is_stranger);
      if (oldest != visits_.end()) oldest->channel->close("too many connections are yet to show a token");
    }
    Visit& visit = visits_.emplace_back(channel);
    try {
      const detail::ThreadStartScope anywhere;
      visit.thread = std::jthread([this, &visit] {
        serve(*visit.channel, options_, memory_, [&] { admit(visit); });
        visit.is_over = true;
      });
    } catch (const std::system_error& error) {
      channel->close(detail::text("the worker cannot start a thread: ", error.what()));
      visits_.pop_back();
    }
  }

  void admit(Visit& visit) {
    const std::scoped_lock lock(mutex_);
    const auto is_client = [](const Visit& other) { return other.is_admitted && !other.is_over; };
    if (std::ranges::count_if(visits_, is_client) >= options_.limits.clients) {
      fail("the worker has reached its limit of ", options_.limits.clients, " clients");
    }
    visit.is_admitted = true;
  }

  const WorkerOptions options_;
  Budget memory_;
  std::mutex mutex_;
  bool is_stopping_ = false;
  std::list<Visit> visits_;
  /// Last, so that it has stopped calling `accept` before the others end.
  std::optional<Listener> listener_;
};

Worker::Worker(WorkerOptions options)
    : server_(detail::on_large_stack([&] { return std::make_unique<Server>(std::move(options)); })) {}

Worker::~Worker() {
  // A forked child has none of the server's threads to stop or wait for.
  if (server_->process != getpid()) std::ignore = server_.release();
}

const std::string& Worker::address() const { return server_->address; }

}  // namespace plait::remote
