// Groups. Their callers and streams are those of an endpoint.
#include "python/native/runtime.hpp"

namespace verbline::python {
namespace {

// A Group until its handle is closed or collected.
struct GroupEnd {
  const Group& open() const {
    if (!group) throw Error(Errc::closed, "the group's close() has been called");
    return *group;
  }
  GroupCore& core() const { return Untyped::core(open()); }

  std::optional<Group> group;
};

GroupEnd make_group(Host& host, const std::vector<std::string>& addresses, int balance,
                    py::handle resolve_every, const ConnectOptions& connect) {
  return {
      host.runtime.group(addresses, {static_cast<Balance>(balance), from_seconds(resolve_every), connect})};
}

// Python has waited for a member. This waits only if the last one has left since then.
OpenStream stream_to_member(const GroupEnd& end, const std::string& name, const Type& sent,
                            const Type& received, Metadata metadata,
                            std::optional<std::size_t> window_bytes) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): another thread may close it
  const Group group = end.open();
  ChannelType type = channel_of(Carries::stream, sent, &received);
  std::shared_ptr<StreamCore> stream;
  without_gil([&] {
    stream = Untyped::core(group).open_stream(name, std::move(type), {std::move(metadata), window_bytes});
  });
  return OpenStream(stream);
}

}  // namespace

void bind_groups(py::module_& module) {
  py::class_<GroupEnd>(module, "Group")
      .def(py::init(&make_group))
      .def("set",
           [](const GroupEnd& end, const std::vector<std::string>& addresses) { end.core().set(addresses); })
      .def("members", [](const GroupEnd& end) { return end.core().members(); })
      .def("is_ready", [](const GroupEnd& end, std::size_t members) { return end.core().is_ready(members); })
      .def("check_ready",
           [](const GroupEnd& end, std::size_t members) { end.core().wait_ready(members, Duration::zero()); })
      .def("alarm", [](const GroupEnd& end) { return end.core().make_alarm(); })
      .def("on_change",
           [](const GroupEnd& end, SharedPort port, Port::Token token) {
             return end.open().on_change([target = Target{std::move(port), token}] { target(); });
           })
      .def("caller",
           [](const GroupEnd& end, const SharedHost& host, const std::string& name, const SharedType& request,
              const SharedType& reply) {
             const ChannelType type = channel_of(Carries::calls, *request, reply.get());
             return CallingEnd{{Owner(Untyped::caller(end.open(), name, type)), request, host}, reply};
           })
      .def("stream", stream_to_member)
      .def("close", [](GroupEnd& end) { end.group.reset(); });
}

}  // namespace verbline::python
