// A service that lives in a Boost.Asio loop: verbline starts no progress thread, and handlers share the loop
// with Asio's timers and signals. It echoes each request after a delay, as if it had asked a database.
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <iostream>
#include <verbline/verbline.hpp>

namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using Echo = verbline::Request<std::string, std::string>;

// Calls Runtime::poll() whenever it has work.
class Pump {
 public:
  Pump(asio::io_context& io, verbline::Runtime& runtime) : runtime_(runtime), ready_(io, runtime.fd()) {
    wait();
  }
  ~Pump() { ready_.release(); }  // the descriptor is the runtime's

 private:
  void wait() {
    ready_.async_wait(asio::posix::descriptor_base::wait_read, [this](boost::system::error_code error) {
      if (error) return;
      runtime_.poll();
      wait();
    });
  }

  verbline::Runtime& runtime_;
  asio::posix::stream_descriptor ready_;
};

void answer_later(asio::io_context& io, Echo request) {
  auto timer = std::make_shared<asio::steady_timer>(io, 20ms);
  timer->async_wait([timer, request = std::move(request)](boost::system::error_code) mutable {
    request.reply("echo: " + *request);
  });
}

void serve(const char* address) {
  verbline::Runtime runtime({.threads = 0});
  asio::io_context io;
  const auto service = runtime.serve<std::string, std::string>(
      "echo", [&io](Echo& request) { answer_later(io, std::move(request)); });
  const auto listener = runtime.listen(address);
  const Pump pump(io, runtime);

  asio::signal_set signals(io, SIGINT, SIGTERM);
  signals.async_wait([&io](boost::system::error_code, int) { io.stop(); });
  std::cout << "listening on " << listener.address() << std::endl;
  io.run();
}

void call(const char* address, const std::string& text) {
  verbline::Runtime runtime;
  std::cout << runtime.connect(address).caller<std::string, std::string>("echo").call(text, 30s) << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view role = argc > 1 ? argv[1] : "";
  if (role == "serve" && argc == 3) {
    serve(argv[2]);
  } else if (role == "call" && argc == 4) {
    call(argv[2], argv[3]);
  } else {
    std::cerr << "usage: verbline-asio serve ADDRESS\n"
                 "       verbline-asio call ADDRESS TEXT\n";
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << "verbline-asio: " << error.what() << '\n';
  return 1;
}
