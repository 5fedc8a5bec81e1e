// Shares and transfers.

#include "python/native/arrays.hpp"
#include "python/native/channels.hpp"
#include "python/native/runtime.hpp"

namespace verbline::python {
namespace {

const Buffer& usable_for(bool writing, const Memory& memory) {
  if (writing && memory.read_only)
    throw Error(Errc::bad_config, "the memory is read-only, so no transfer may write to it");
  return memory.buffer;
}

// A Transfer, which is not done for Python until the export of its local memory has ended.
struct LendingTransfer {
  bool done() {
    if (!transfer.done()) return false;
    end_loans(std::array{receipt}, kAfterSuccess);
    receipt = nullptr;
    return true;
  }

  Transfer transfer;
  Receipt receipt;
};

struct LendingShare {
  Share share;
  Receipt receipt;
};

template <class Sharer, class... Admit>
LendingShare share_through(Sharer& sharer, Host& host, py::handle memory, bool read, bool write,
                           Admit... admit) {
  const Permit one_way = write ? Permit::write : Permit::read;
  const Memory lent = host.borrow(memory);
  return {sharer.share(usable_for(write, lent), read && write ? Permit::read_write : one_way,
                       std::move(admit)...),
          lent.receipt};
}

LendingTransfer begin_transfer(const Endpoint& peer, Host& host, bool write, py::handle local,
                               py::handle remote, std::span<const Extent> extents, py::handle timeout) {
  RemoteMemory name;
  const View view(remote);
  std::memcpy(static_cast<void*>(&name), view.bytes().data(), std::min(sizeof name, view.bytes().size()));
  const Memory memory = host.borrow(local);
  return {(peer.*(write ? &Endpoint::write : &Endpoint::read))(usable_for(!write, memory), name, extents,
                                                               {from_seconds(timeout)}),
          memory.receipt};
}

std::vector<Extent> extents_in(py::handle rows) {
  const std::vector<std::uint64_t> numbers = integers_in(rows, 3);
  std::vector<Extent> extents(numbers.size() / 3);
  for (std::size_t index = 0; index < extents.size(); ++index)
    extents[index] = {numbers[3 * index], numbers[3 * index + 1], numbers[3 * index + 2]};
  return extents;
}

std::vector<Extent> extents_of_pages(py::handle local_pages, py::handle remote_pages,
                                     std::uint64_t page_bytes) {
  const std::vector<std::uint64_t> local = integers_in(local_pages, 0);
  const std::vector<std::uint64_t> remote = integers_in(remote_pages, 0);
  if (local.size() != remote.size())
    throw py::value_error("there must be as many local pages as remote ones");
  if (page_bytes == 0) throw py::value_error("page_bytes cannot be 0");
  const std::uint64_t last_page = UINT64_MAX / page_bytes;
  std::vector<Extent> extents(local.size());
  for (std::size_t index = 0; index < extents.size(); ++index) {
    if (std::max(local[index], remote[index]) > last_page)
      throw py::value_error("a page lies beyond any memory");
    extents[index] = {local[index] * page_bytes, remote[index] * page_bytes, page_bytes};
  }
  return extents;
}

}  // namespace

void bind_transfers(py::module_& module, py::class_<Endpoint>& endpoint) {
  py::class_<LendingShare>(module, "Share")
      .def("remote",
           [](const LendingShare& self) {
             const RemoteMemory remote = self.share.remote();
             return py::bytes(reinterpret_cast<const char*>(&remote), sizeof remote);
           })
      .def("revoke", [](LendingShare& self, SharedPort port, Port::Token token) {
        self.share.revoke([target = Target{std::move(port), token}, receipt = self.receipt] {
          target([receipt] {
            end_loans(std::array{receipt}, kAfterSuccess);
            return py::none();
          });
        });
      });
  py::class_<LendingTransfer>(module, "Transfer")
      .def("done", &LendingTransfer::done)
      .def("check", [](const LendingTransfer& self) { self.transfer.wait(Duration::zero()); })
      .def("cancel", [](const LendingTransfer& self) { self.transfer.cancel(); })
      .def("alarm", [](const LendingTransfer& self) { return Inner::make_alarm(self.transfer); });
  module.def("share_with_all", [](Host& host, py::handle memory, bool read, bool write, KeyNames admitted) {
    return share_through(host.runtime, host, memory, read, write, admitting(std::move(admitted)));
  });
  endpoint.def("share", share_through<const Endpoint>)
      .def("transfer",
           [](const Endpoint& peer, Host& host, bool write, py::handle local, py::handle remote,
              py::handle extents, py::handle timeout) {
             return begin_transfer(peer, host, write, local, remote, extents_in(extents), timeout);
           })
      .def("transfer_pages",
           [](const Endpoint& peer, Host& host, bool write, py::handle local, py::handle remote,
              py::handle local_pages, py::handle remote_pages, std::uint64_t page_bytes, py::handle timeout) {
             return begin_transfer(peer, host, write, local, remote,
                                   extents_of_pages(local_pages, remote_pages, page_bytes), timeout);
           });
}

}  // namespace verbline::python
