// Open MPI's point-to-point messages. `mpirun -np 2` starts both ends, and rank 1 serves.
#include <mpi.h>

#include "bench/pipes/harness.hpp"

namespace bench::pipes {
namespace {

// MPI aborts the job on any error.
class MpiPipe {
 public:
  MpiPipe(std::size_t size, int peer, std::size_t depth)
      : messages_(depth, std::string(size, kFiller)),
        sends_(depth, MPI_REQUEST_NULL),
        arrived_(size, kFiller),
        peer_(peer) {}

  void send(Stamp stamp) {
    std::string& message = messages_[next_];
    if (sends_.size() > 1) MPI_Wait(&sends_[next_], MPI_STATUS_IGNORE);
    write_stamp(message.data(), message.size(), stamp);
    const int size = static_cast<int>(message.size());
    if (sends_.size() == 1) {
      MPI_Send(message.data(), size, MPI_BYTE, peer_, 0, MPI_COMM_WORLD);
    } else {
      MPI_Isend(message.data(), size, MPI_BYTE, peer_, 0, MPI_COMM_WORLD, &sends_[next_]);
      if (++next_ == sends_.size()) next_ = 0;
    }
  }

  Stamp receive() {
    MPI_Recv(arrived_.data(), static_cast<int>(arrived_.size()), MPI_BYTE, peer_, 0, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    return read_stamp(arrived_.data(), arrived_.size());
  }

  void finish() { MPI_Waitall(static_cast<int>(sends_.size()), sends_.data(), MPI_STATUSES_IGNORE); }

 private:
  std::vector<std::string> messages_;
  std::vector<MPI_Request> sends_;
  std::size_t next_ = 0;
  std::string arrived_;
  int peer_;
};

auto with_depth(std::size_t depth) {
  return [depth](Options options) {
    int rank = 0;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    options.serves = rank == 1;
    MpiPipe pipe(options.size, 1 - rank, depth);
    drive(pipe, options);
    pipe.finish();
    MPI_Finalize();
  };
}

}  // namespace
}  // namespace bench::pipes

int main(int argc, char** argv) {
  using namespace bench::pipes;
  return run_program(argc, argv, "Times Open MPI.", {{"send", with_depth(1)}, {"isend", with_depth(16)}});
}
