// A plain blocking socket, with one write and one read for each message.
#include "bench/pipes/socket.hpp"

namespace bench::pipes {
namespace {

class SocketPipe {
 public:
  // With `fresh`, each message is a new string, as it must be for a sender that gives its strings away.
  SocketPipe(const Options& options, bool fresh)
      : socket_(options), message_(options.size, kFiller), fresh_(fresh) {}

  void send(Stamp stamp) {
    if (fresh_) message_ = std::string(message_.size(), kFiller);
    write_stamp(message_.data(), message_.size(), stamp);
    socket_.write(message_.data(), message_.size());
  }

  Stamp receive() {
    socket_.read(message_.data(), message_.size());
    return read_stamp(message_.data(), message_.size());
  }

 private:
  Socket socket_;
  std::string message_;
  bool fresh_;
};

}  // namespace
}  // namespace bench::pipes

int main(int argc, char** argv) {
  using namespace bench::pipes;
  return run_program(argc, argv, "Times a plain blocking socket.",
                     {{"reused", way<SocketPipe>(false)}, {"fresh", way<SocketPipe>(true)}});
}
