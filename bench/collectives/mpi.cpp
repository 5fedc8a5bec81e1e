#include <mpi.h>

#include "bench/collectives/timing.hpp"

namespace {

struct Mpi {
  static void barrier() { MPI_Barrier(MPI_COMM_WORLD); }
  static void broadcast(std::span<float> all) {
    MPI_Bcast(all.data(), static_cast<int>(all.size()), MPI_FLOAT, 0, MPI_COMM_WORLD);
  }
  static void all_reduce(std::span<float> all) {
    MPI_Allreduce(MPI_IN_PLACE, all.data(), static_cast<int>(all.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }
  static void all_gather(std::span<float> ours, std::span<float> all) {
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_FLOAT, all.data(), static_cast<int>(ours.size()), MPI_FLOAT,
                  MPI_COMM_WORLD);
  }
};

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  Mpi library;
  bench::time_collectives(library, rank, size);
  return MPI_Finalize();
}
