// What a worker refuses: addresses, strangers, work past its limits, and requests that no client of ours would send.

#include <random>

#include "backends/remote/protocol.h"
#include "scratch_folder.h"
#include "support.h"

namespace plait::remote {
namespace {

const std::string token = "a-token-of-enough-bytes";

std::shared_ptr<Channel> channel_to(const Worker& worker) {
  auto channel =
      Channel::open(dial(Address::parse("test", worker.address().substr(scheme.size())), "", 20s), "raw", 20s);
  channel->set_patience(20s);
  return channel;
}

/// A client that writes the protocol by hand.
class RawClient {
 public:
  explicit RawClient(const Worker& worker, std::uint64_t version = protocol_version) : channel(channel_to(worker)) {
    send(Fields().number(version).text("").number(1000).bytes());
    read_number(*channel);
    read_text(*channel, 100);
    channel->skip(1);
    read_text(*channel, longest_name);
    channel->skip(1);
  }

  void send(std::string_view bytes) const {
    channel->write(bytes);
    channel->flush();
  }

  /// The failure in the answer, or "".
  std::string ask(const Fields& request) const {
    send(request.bytes());
    std::string failure = read_text(*channel, 2000);
    if (!failure.empty()) read_list(*channel, most_failed_ids);
    return failure;
  }

  /// What the worker has against a request that has no answer.
  std::string objection(const Fields& request) const {
    send(request.bytes());
    return ask(Fields(Request::wait));
  }

  const std::shared_ptr<Channel> channel;
};

using List = std::vector<int>;

const std::string negation = "program(%0: u8[2]) {\n%1: u8[2] = neg %0\nreturn %1\n}";

Fields upload(Id id, const Type& type) { return Fields(Request::upload).number(id).number(0).type(type); }
Fields prepare(Id id, const std::string& text) { return Fields(Request::prepare).number(id).number(0).text(text); }
Fields compile(Id id, const std::string& text, const List& updates = {}, const List& varying = {}) {
  return Fields(Request::compile)
      .number(id)
      .list(List{0})
      .list(varying)
      .list(List{})
      .list(updates)
      .number(0)
      .text(text);
}
Fields run(Id program, const List& arguments, Id result, const List& donated = {}) {
  return Fields(Request::run).number(program).list(arguments).list(donated).number(result).number(1);
}

#define EXPECT_SAYS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

// Each case has a second fault that is also found before any socket is made, so even a broken rule reaches nobody.
TEST(RemoteSafety, OnlyLoopbackGoesWithoutTlsAndAToken) {
  for (const std::string host : {"0.0.0.0", "[::]", "192.0.2.1", "127.0.0.1.invalid", "[::ffff:192.0.2.1]"}) {
    const std::string address = host + ":8470";
    EXPECT_REFUSED(Worker({.listen = address, .devices = {}}), "needs TLS and a token");
    EXPECT_REFUSED(Worker({.listen = address, .devices = {}, .token = token}), "needs TLS and a token");
    EXPECT_REFUSED(Worker({.listen = address, .devices = {}, .certificate_chain = "c"}), "needs TLS and a token");
    EXPECT_REFUSED(connect("grpc://" + address, {.token = token, .deadline = 0s}), "needs TLS and a token");
    EXPECT_REFUSED(connect("grpc://" + address, {.trusted_certificates = "c", .deadline = 0s}), "needs TLS");
  }
  for (const char* address : {"localhost:1", "127.8.0.1:1", "[::1]:1"}) {
    EXPECT_TRUE(Address::parse("test", address).is_loopback()) << address;
  }
  for (const char* address : {"", "host", "host:", ":1", "host:65536", "host:-1", "unix:1", "unix:/a:1", "::1:1"}) {
    EXPECT_REFUSED(Address::parse("test", address), "a host and a port") << address;
  }
  EXPECT_TRUE(Address::parse("test", WorkerOptions().listen).is_loopback());
  EXPECT_REFUSED(Worker({.listen = "127.0.0.1:0", .token = "short"}), "at least 16 bytes");
}

/// Writes the files `name` and `name`.key.
void make_certificate(const ScratchFolder& folder, const std::string& name, const std::string& host) {
  const std::string command =
      "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=" + name +
      " -addext subjectAltName=" + host + " -keyout '" + folder.path(name + ".key") + "' -out '" + folder.path(name) +
      "'";
  ASSERT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor): as the manual says to.
}

TEST(RemoteSafety, ACertificateIsCheckedAgainstTheNameThatWasDialled) {
  const ScratchFolder folder;
  make_certificate(folder, "worker", "DNS:localhost");
  const ConnectOptions options{token, folder.read("worker")};
  for (const char* listen : {"localhost:0", "127.0.0.1:0"}) {
    const Worker worker({.listen = listen,
                         .token = token,
                         .certificate_chain = options.trusted_certificates,
                         .private_key = folder.read("worker.key")});
    const std::string port = worker.address().substr(worker.address().rfind(':'));
    EXPECT_TRUE(computes(connect("grpc://localhost" + port, options).front()));
    EXPECT_TRUE(computes(connect("grpc://LocalHost" + port, options).front()));
    EXPECT_REFUSED(connect("grpc://127.0.0.1" + port, options), "cannot be reached");
    EXPECT_REFUSED(Worker({.listen = "localhost" + port}), "check that the port is free");
  }
}

TEST(RemoteSafety, NamesGoThroughTheSystemsResolver) {
  // Only the C library reads this short form of 127.0.0.1.
  EXPECT_EQ(to_string(Address::parse("test", "127.1:80").resolve("test").at(0)), "127.0.0.1:80");
  for (const Address& each : Address::parse("test", "localhost:80").resolve("test")) EXPECT_TRUE(each.is_loopback());
  const Worker worker({.listen = "localhost:0"});
  EXPECT_TRUE(worker.address().starts_with("grpc://localhost:"));
  EXPECT_TRUE(computes(connect(worker.address(), {}).front()));
}

TEST(RemoteSafety, TlsAndTheTokenAreBothChecked) {
  const ScratchFolder folder;
  for (const char* name : {"worker", "stranger"}) make_certificate(folder, name, "IP:127.0.0.1");
  const WorkerProcess worker(program_path("plait"),
                             {"--tls-cert", folder.path("worker"), "--tls-key", folder.path("worker.key")},
                             {"PLAIT_TOKEN=" + token});
  const std::string& address = worker.address();
  const std::string certificate = folder.read("worker");
  EXPECT_REFUSED(connect(address, {"", certificate}), address, "without a token");
  EXPECT_REFUSED(connect(address, {token + "x", certificate}), address, "refuses this token");
  EXPECT_REFUSED(connect(address, {token, folder.read("stranger")}), address, "cannot be reached");
  EXPECT_REFUSED(connect(address, {token, "not PEM"}), address, "cannot be reached");
  EXPECT_REFUSED(connect(address, {token, ""}), address, "cannot be reached");
  EXPECT_TRUE(computes(connect(address, {token, certificate}).front()));

  setenv("PLAIT_TOKEN", token.c_str(), 1);
  setenv("PLAIT_TLS_CA", folder.path("worker").c_str(), 1);
  EXPECT_TRUE(computes(device(address)));
  unsetenv("PLAIT_TOKEN");
  unsetenv("PLAIT_TLS_CA");
  EXPECT_REFUSED(
      Worker({.listen = "127.0.0.1:0", .certificate_chain = certificate, .private_key = folder.read("stranger.key")}),
      "belong together");
}

TEST(RemoteSafety, NothingPutsOffTheEndOfAGreeting) {
  const Worker worker = local_worker({.greeting = 300ms});
  const auto silent = channel_to(worker), slow = channel_to(worker);
  slow->write(Fields().number(protocol_version).number(4000).bytes());
  EXPECT_TRUE(soon([&] {
    silent->cancel_written();  // A message with no bytes in it.
    slow->write("x");
    slow->flush();
    return silent->is_closed() && slow->is_closed();
  }));
  EXPECT_REFUSED(slow->throw_if_closed(), "deadline of 0.3 s");
}

TEST(RemoteSafety, StrangersTakeNoPlaceFromAClient) {
  const Worker worker({.listen = "127.0.0.1:0", .token = token, .limits = {.clients = 1, .greeting = 1h}});
  std::vector<std::shared_ptr<Channel>> strangers(70);
  for (auto& stranger : strangers) stranger = channel_to(worker);
  EXPECT_TRUE(soon([&] { return std::ranges::count_if(strangers, &Channel::is_closed) == 6; }));
  EXPECT_TRUE(computes(connect(worker.address(), {token}).front()));
}

TEST(RemoteSafety, APortHasOneWorker) {
  const Worker worker = local_worker();
  EXPECT_REFUSED(Worker({.listen = worker.address().substr(scheme.size())}), "cannot listen on 127.0.0.1:");
}

TEST(RemoteSafety, AnotherVersionIsRefusedWithBothNumbers) {
  const Worker worker = local_worker();
  EXPECT_REFUSED(RawClient(worker, 77), "client speaks protocol version 77", "worker speaks version 1");

  std::shared_ptr<Channel> channel;
  const Listener newer_worker({"127.0.0.1", 0}, "", "", [&](std::shared_ptr<Stream> stream) {
    channel = Channel::open(std::move(stream), "client", 20s);
    channel->write(Fields().number(78).bytes());
    channel->flush();
  });
  EXPECT_REFUSED(connect("grpc://127.0.0.1:" + std::to_string(newer_worker.port()), {}),
                 "worker speaks protocol version 78", "client speaks version 1");
}

TEST(RemoteSafety, MemoryIsLimited) {
  const Worker worker = local_worker({.memory = 10'000'000});
  const Device there = connect(worker.address(), {}).front();
  const Tensor row = ones({2000}).to(there);
  const auto square = [](Tensor x) { return expand_dims(x, 1) + x; };
  const auto through_square = jit([&](Tensor x) { return sum(sort(square(x))); });
  EXPECT_REFUSED(zeros({3'000'000}).to(there).to(Device()), worker.address(), "out of memory", "10000000");
  EXPECT_REFUSED(square(row).to(Device()), "out of memory");
  EXPECT_REFUSED(through_square(row).item<float>(), "out of memory");

  // A variable that is updated in place is counted once.
  const Variable large(zeros({2'000'000}).to(there));
  const auto step = jit([&] { large.assign(large.value() + 1); });
  for (int call = 0; call < 3; ++call) step();
  EXPECT_EQ(large.value()[7].item<float>(), 3);
}

TEST(RemoteSafety, ARefusalIsNotRememberedOnceItsCauseHasGone) {
  const Worker worker({.listen = "127.0.0.1:0", .devices = cpu_devices(2), .limits = {.memory = 10'000'000}});
  const Device there = connect(worker.address(), {}).front();
  const Tensor one = tensor(1.0).to(there), captured = ones({400'000});
  const Variable weight(ones({400'000}));
  const auto total = jit([&](Tensor x) { return x + sum(captured) + sum(weight.value()); });
  Tensor ballast = zeros({2'200'000}).to(there);
  EXPECT_REFUSED(total(one).item<float>(), "out of memory");
  EXPECT_REFUSED(total(one).item<float>(), "out of memory");
  ballast = Tensor();
  EXPECT_EQ(total(one).item<float>(), 800'001);
  const auto received = usage(there).bytes_received;
  EXPECT_EQ(total(one).item<float>(), 800'001);
  EXPECT_LT(usage(there).bytes_received, received + 1000) << "the copies that were accepted are kept";

  ballast = zeros({10'000'000 - 600 - static_cast<std::int64_t>(usage(there).bytes_of_all_clients)}, u8).to(there);
  EXPECT_REFUSED((-one).item<float>(), "out of memory");
  ballast = Tensor();
  EXPECT_EQ((-one).item<float>(), -1);
}

TEST(RemoteSafety, ATensorThatIsDonatedTwiceIsNeitherOverwrittenNorCountedOnce) {
  const Worker worker = local_worker({.memory = 10'000'000});
  const Device observer = connect(worker.address(), {}).front();
  const RawClient client(worker);
  const std::string both =
      "program(%0: u8[1000000], %1: u8[1000000]) {\n%2: u8[1000000] = neg %0\n"
      "%3: u8[1000000] = bit_not %1\nreturn %2 %3\n}";
  client.send(std::string(upload(1, {u8, {1'000'000}}).bytes()) + std::string(1'000'000, 1));
  ASSERT_EQ(client.ask(compile(2, both, {0, 0, 1, 1})), "");
  ASSERT_EQ(client.objection(Fields(Request::run).number(2).list(List{1, 1}).list(List{0, 1}).number(3).number(2)), "");
  EXPECT_GT(usage(observer).bytes_of_all_clients, 2'000'000);
  for (const auto& [id, element] : {std::pair(3, '\xff'), {4, '\xfe'}}) {
    ASSERT_EQ(client.ask(Fields(Request::download).number(id)), "");
    std::string elements(1'000'000, 0);
    client.channel->read(elements.data(), elements.size());
    EXPECT_EQ(elements.find_first_not_of(element), std::string::npos) << id;
  }
}

TEST(RemoteSafety, ProgramsAreLimited) {
  const Worker worker = local_worker({.program_size = 5000, .nesting = 3, .primitive_work = 1e6, .clients = 1});
  const Device there = connect(worker.address(), {}).front();
  const Tensor x = ones({200, 200}).to(there);
  const auto chain = jit([](Tensor y, int length) {
    while (length-- > 0) y = sin(y);
    return y;
  });
  const std::function<Tensor(Tensor, int)> nested = [&](Tensor y, int depth) {
    return depth == 0 ? -y : jit([&](Tensor z) { return nested(z, depth - 1); })(y);
  };
  EXPECT_REFUSED(chain(x, 500), worker.address(), "limit is 5000");
  EXPECT_REFUSED(nested(x, 5), "limit of 3 regions");
  EXPECT_REFUSED(matmul(x, x).to(Device()), "dot", "limit for one primitive");
  EXPECT_REFUSED(connect(worker.address(), {.deadline = 1h}), "limit of 1 clients");
  EXPECT_TRUE(is_close(nested(chain(x, 1), 4), -sin(ones({200, 200}))));
}

TEST(RemoteSafety, ClientsAreKeptApart) {
  const Worker worker = local_worker();
  const RawClient owner(worker), other(worker);
  EXPECT_EQ(owner.objection(upload(1, {u8, {}}).number(42)), "");
  EXPECT_SAYS(other.ask(Fields(Request::download).number(1)), "nothing with the id 1");
  EXPECT_EQ(other.objection(upload(1, {u8, {}}).number(7)), "");
  EXPECT_EQ(other.objection(Fields(Request::release).number(1)), "");
  ASSERT_EQ(owner.ask(Fields(Request::download).number(1)), "");
  EXPECT_EQ(read_number(*owner.channel), 42);
}

TEST(RemoteSafety, RequestsThatDoNotFitAreRefused) {
  const Worker worker = local_worker();
  const RawClient client(worker);
  EXPECT_EQ(client.objection(upload(1, {u8, {}}).number(42)), "");
  EXPECT_EQ(client.ask(compile(2, negation)), "");
  EXPECT_SAYS(client.objection(run(2, {1}, 3)), "argument of u8[] for a parameter of u8[2]");
  EXPECT_SAYS(client.objection(run(2, {}, 3)), "wrong number");
  EXPECT_SAYS(client.objection(run(2, {2}, 3)), "not a tensor's");
  EXPECT_SAYS(client.objection(run(1, {1}, 3)), "not a program's");
  EXPECT_SAYS(client.objection(prepare(3, negation + "more")), "parse: line 4");
  EXPECT_SAYS(client.ask(compile(3, "program(")), "parse: line 1");
  EXPECT_SAYS(client.ask(compile(3, negation, {0, 1})), "cannot be the next value");
  EXPECT_SAYS(client.ask(compile(3, negation, {}, {1})), "no parameter 1");
  EXPECT_REFUSED(RawClient(worker).objection(Fields().number(99)), "malformed");
  EXPECT_REFUSED(RawClient(worker).objection(upload(1, {u8, {-1}})), "malformed");
  EXPECT_REFUSED(RawClient(worker).objection(Fields(Request::upload).number(1).number(5)), "no device 5");
}

TEST(RemoteSafety, DamagedRequestsNeverEndTheWorker) {
  const Worker worker = local_worker({.memory = 10'000'000, .clients = 1000});
  std::string good;
  for (const Fields& request : {upload(1, {u8, {2}}).number(1).number(2), prepare(2, negation), run(2, {1}, 3),
                                compile(4, negation, {0, 0}), run(4, {3}, 5, {0}), Fields(Request::download).number(5),
                                Fields(Request::describe).number(4), Fields(Request::release).number(1)}) {
    good += request.bytes();
  }
  std::mt19937 dice(0);
  for (int attempt = 0; attempt < 200; ++attempt) {
    std::string damaged = good;
    for (int change = 0; change <= attempt % 4; ++change) {
      std::size_t place = dice() % damaged.size();
      // The first change is to a number, and small, so that it often names something else that exists.
      while (change == 0 && damaged[place] >= '\n') place = dice() % damaged.size();
      damaged[place] = static_cast<char>(dice() % (change == 0 ? 8 : 256));
    }
    const RawClient client(worker);
    client.send(damaged);
    // The worker may rightly be waiting for more.
    client.channel->set_patience(20ms);
    (void)is_refused([&] { client.channel->skip(20); }, {});
  }
  const Device there = connect(worker.address(), {}).front();
  EXPECT_TRUE(soon([&] { return usage(there).bytes_of_all_clients == 0; }));
  EXPECT_TRUE(computes(there));
}

}  // namespace
}  // namespace plait::remote
