// gRPC C++ doing the work of `verbline-bench call`: unary calls, a fixed number in flight, each answered with
// its own request and checked. Both sides use the completion-queue API on one thread, and generic byte
// messages, which spares them protobuf.
#include <fmt/core.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <memory>
#include <stdexcept>
#include <string>

#include "bench/program/clocks.hpp"

namespace {

using bench::Clock;

constexpr const char* kEchoMethod = "/bench/echo";
constexpr const char* kStopMethod = "/bench/stop";
constexpr int kCallsAwaited = 256;  // so that the server never keeps one waiting for a place

struct Options {
  std::string role;
  std::string address;
  std::string pem;  // a key and its certificate, for TLS
  std::size_t size = 32;
  unsigned in_flight = 64;
  double seconds = 3;
  double warmup_seconds = 0.2;
  bool minimal_stack = false;
};

struct ServedCall {
  enum class Step { arriving, reading, answering } step = Step::arriving;
  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter stream{&context};
  grpc::ByteBuffer message;
};

void serve(const Options& options) {
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({options.pem, options.pem});
  builder.AddListeningPort(options.address, options.pem.empty() ? grpc::InsecureServerCredentials()
                                                                : grpc::SslServerCredentials(tls));
  builder.RegisterAsyncGenericService(&service);
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, options.minimal_stack ? 1 : 0);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  if (!server) throw std::runtime_error("cannot listen on " + options.address);
  fmt::print(stderr, "listening on {}\n", options.address);

  const auto await_call = [&] {
    auto* call = new ServedCall;
    service.RequestCall(&call->context, &call->stream, queue.get(), queue.get(), call);
  };
  for (int count = 0; count < kCallsAwaited; ++count) await_call();
  bool stopped = false;
  bool ok = false;
  for (void* tag = nullptr; queue->Next(&tag, &ok);) {
    auto* call = static_cast<ServedCall*>(tag);
    if (!ok || stopped || call->step == ServedCall::Step::answering) {
      const bool last = !stopped && call->context.method() == kStopMethod;
      delete call;
      if (!last) continue;
      stopped = true;
      server->Shutdown(std::chrono::system_clock::now());
      queue->Shutdown();
    } else if (call->step == ServedCall::Step::arriving) {
      await_call();
      call->step = ServedCall::Step::reading;
      call->stream.Read(&call->message, call);
    } else {
      call->step = ServedCall::Step::answering;
      call->stream.WriteAndFinish(call->message, {}, grpc::Status::OK, call);
    }
  }
}

class Calls {
 public:
  explicit Calls(const Options& options) : stub_(channel_to(options)), request_(options.size, '\0') {}
  ~Calls() { queue_.Shutdown(); }

  void start(const char* method) {
    auto* call = new Call{next_++};
    std::memcpy(request_.data(), &call->number, sizeof call->number);
    const grpc::Slice bytes(request_);
    call->reader = stub_.PrepareUnaryCall(&call->context, method, grpc::ByteBuffer(&bytes, 1), &queue_);
    call->reader->StartCall();
    call->reader->Finish(&call->reply, &call->status, call);
  }

  void await_one() {
    void* tag = nullptr;
    bool ok = false;
    if (!queue_.Next(&tag, &ok)) throw std::runtime_error("the completion queue has shut down");
    const std::unique_ptr<Call> call(static_cast<Call*>(tag));
    if (!call->status.ok()) throw std::runtime_error(call->status.error_message());
    grpc::Slice reply;
    if (!call->reply.DumpToSingleSlice(&reply).ok() || reply.size() != request_.size() ||
        std::memcmp(reply.begin(), &call->number, sizeof call->number) != 0) {
      throw std::runtime_error("a reply was damaged");
    }
  }

 private:
  struct Call {
    std::uint64_t number;
    grpc::ClientContext context{};
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader{};
    grpc::ByteBuffer reply{};
    grpc::Status status{};
  };

  static std::shared_ptr<grpc::Channel> channel_to(const Options& options) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_MINIMAL_STACK, options.minimal_stack ? 1 : 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetSslTargetNameOverride("bench");
    return grpc::CreateCustomChannel(options.address,
                                     options.pem.empty() ? grpc::InsecureChannelCredentials()
                                                         : grpc::SslCredentials({options.pem, "", ""}),
                                     arguments);
  }

  grpc::CompletionQueue queue_;
  grpc::GenericStub stub_;
  std::string request_;
  std::uint64_t next_ = 0;
};

void call(const Options& options) {
  Calls calls(options);
  for (unsigned count = 0; count < options.in_flight; ++count) calls.start(kEchoMethod);
  const auto rate_for = [&](double seconds) {
    std::uint64_t answered = 0;
    const auto start = Clock::now();
    for (const auto end = start + bench::from_seconds(seconds); Clock::now() < end; ++answered) {
      calls.await_one();
      calls.start(kEchoMethod);
    }
    return static_cast<double>(answered) / bench::Seconds(Clock::now() - start).count();
  };
  rate_for(options.warmup_seconds);
  const double rate = rate_for(options.seconds);
  for (unsigned count = 0; count < options.in_flight; ++count) calls.await_one();
  calls.start(kStopMethod);
  calls.await_one();
  fmt::print("{{\"calls_per_second\":{}}}\n", rate);
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  CLI::App app("The call rate of gRPC C++. Give both sides the same options.");
  app.add_option("ROLE", options.role)->required()->check(CLI::IsMember({"serve", "call"}));
  app.add_option("ADDRESS", options.address, "HOST:PORT; serve listens there")->required();
  app.add_option("--size", options.size, "Bytes of a request and its reply")->check(CLI::Range(8, 1 << 20));
  app.add_option("--in-flight", options.in_flight, "Calls at once")->check(CLI::Range(1, 65536));
  app.add_option("--seconds", options.seconds)->check(CLI::PositiveNumber);
  app.add_option("--warmup", options.warmup_seconds)->check(CLI::NonNegativeNumber);
  const auto read_pem = [&](const std::string& path) {
    options.pem.assign(std::istreambuf_iterator(std::ifstream(path).rdbuf()), {});
  };
  app.add_option_function<std::string>("--tls", read_pem, "A file with a key and its certificate")
      ->check(CLI::ExistingFile);
  app.add_flag("--minimal-stack", options.minimal_stack, "Leave out gRPC's optional filters");
  CLI11_PARSE(app, argc, argv);
  (options.role == "serve" ? serve : call)(options);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "grpc-calls: %s\n", error.what());
  return 1;
}
