// What runtimes share with their groups and topics.
#pragma once
#include "python/native/channels.hpp"

namespace verbline::python {

using KeyNames = std::optional<std::vector<std::string>>;

// It admits the holders of these keys, or anyone if there is no list.
AnyFunction<bool(const Endpoint&)> admitting(KeyNames);

// Its two ends are owned from the start, so that dropping it on the way to Python ends the stream.
struct OpenStream {
  explicit OpenStream(const std::shared_ptr<StreamCore>& stream)
      : core(stream), out(stream->outbox()), in(stream->inbox()) {}
  py::tuple open(const SharedHost& host, const SharedType& sent, const SharedType& received) {
    return py::make_tuple(core, Sender{{std::move(out), sent, host, core->peer}},
                          Receiver({std::move(in), received}));
  }

  std::shared_ptr<StreamCore> core;
  Owner<OutboxCore> out;
  Owner<MailboxCore> in;
};

void bind_transfers(py::module_&, py::class_<Endpoint>&);
void bind_collectives(py::module_&);
void bind_runtime(py::module_&);
void bind_groups(py::module_&);
void bind_topics(py::module_&);

}  // namespace verbline::python
