// Communicator and Work, for verbline/torch.py. That keeps the tensors alive, and gives their addresses.

#include "verbline/collectives.hpp"

#include "python/native/memory.hpp"
#include "python/native/runtime.hpp"

namespace verbline::python {
namespace {

using Described = std::tuple<std::uintptr_t, std::size_t, int>;  // an address, a count and a DataType

Elements elements_of(const Described& tensor) {
  const auto [address, count, type] = tensor;
  return {reinterpret_cast<void*>(address), count,
          static_cast<DataType>(type)};  // NOLINT(performance-no-int-to-ptr)
}

template <class Row>
std::vector<Row> list_of(const std::vector<Described>& tensors) {
  std::vector<Row> rows;
  rows.reserve(tensors.size());
  for (const Described& tensor : tensors) rows.emplace_back(elements_of(tensor));
  return rows;
}

// A call may move a window of bytes, or wait for the lock of a thread that does.
template <class Begin>
Work begun(Begin begin) {
  std::optional<Work> work;
  without_gil([&] { work = begin(); });
  return std::move(*work);
}

// It looks for signals now and then, so that Ctrl-C ends it.
void wait_for(const Work& work, double seconds) {
  constexpr std::chrono::duration<double> kSlice(0.1);
  bool is_done = false;
  for (std::chrono::duration<double> left(seconds); !is_done && left > kSlice; left -= kSlice) {
    without_gil([&] { is_done = work.test(kSlice); });
    if (!is_done && PyErr_CheckSignals() != 0) throw py::error_already_set();
  }
  if (!is_done) without_gil([&] { work.wait(std::min(std::chrono::duration<double>(seconds), kSlice)); });
}

}  // namespace

void bind_collectives(py::module_& module) {
  py::class_<Work>(module, "Work")
      .def("wait", wait_for)
      .def("source", &Work::source)
      .def("test", [](const Work& work) {
        bool is_done = false;
        without_gil([&] { is_done = work.test(); });
        return is_done;
      });

  using List = const std::vector<Described>&;
  using One = const Described&;
  py::class_<Communicator>(module, "Communicator")
      .def(py::init(
          [](Host& host, const std::string& name, int rank, const std::vector<std::string>& addresses) {
            return Communicator(host.runtime, name, rank, addresses);
          }))
      .def("abort", &Communicator::abort)
      .def("close", [](Communicator& self) { const Communicator ended = std::move(self); })
      .def("barrier", [](Communicator& self) { return begun([&] { return self.barrier(); }); })
      .def("broadcast",
           [](Communicator& self, One tensor, int root) {
             return begun([&] { return self.broadcast(elements_of(tensor), root); });
           })
      .def("all_reduce",
           [](Communicator& self, One tensor, int how) {
             return begun([&] { return self.all_reduce(elements_of(tensor), static_cast<Reduction>(how)); });
           })
      .def(
          "reduce",
          [](Communicator& self, One tensor, int root, int how) {
            return begun([&] { return self.reduce(elements_of(tensor), root, static_cast<Reduction>(how)); });
          })
      .def("all_gather",
           [](Communicator& self, One ours, List all) {
             return begun([&] { return self.all_gather(elements_of(ours), list_of<Elements>(all)); });
           })
      .def("gather",
           [](Communicator& self, One ours, List all, int root) {
             return begun([&] { return self.gather(elements_of(ours), list_of<Elements>(all), root); });
           })
      .def("scatter",
           [](Communicator& self, List all, One ours, int root) {
             return begun([&] { return self.scatter(list_of<ConstElements>(all), elements_of(ours), root); });
           })
      .def("reduce_scatter",
           [](Communicator& self, List all, One ours, int how) {
             return begun([&] {
               return self.reduce_scatter(list_of<ConstElements>(all), elements_of(ours),
                                          static_cast<Reduction>(how));
             });
           })
      .def("all_to_all",
           [](Communicator& self, List to_each, List from_each) {
             return begun([&] {
               return self.all_to_all(list_of<ConstElements>(to_each), list_of<Elements>(from_each));
             });
           })
      .def("send", [](Communicator& self, One tensor, int to,
                      int tag) { return begun([&] { return self.send(elements_of(tensor), to, tag); }); })
      .def("receive", [](Communicator& self, One tensor, int from, int tag) {
        return begun([&] { return self.receive(elements_of(tensor), from, tag); });
      });
}

}  // namespace verbline::python
