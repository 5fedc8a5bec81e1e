// Topics and subscriptions. They send and receive as outboxes and mailboxes do.
#include "python/native/runtime.hpp"

namespace verbline::python {
namespace {

struct Publisher : End<TopicCore> {
  void note_loans(const std::vector<Receipt>& /*receipts*/) const {
  }  // Nothing waits for subscribers to read.
};

using SubscriptionEnd = End<SubscriptionCore>;

ChannelType topic_of(const Type& message) {
  return channel_type(Carries::topic, {ShapeMaker::make<bool>(), message.shape}, stride_of<bool>,
                      message.stride);
}

Publisher make_topic(const SharedHost& host, const std::string& name, const SharedType& type, int when_slow,
                     std::optional<std::size_t> max_bytes, std::size_t history, KeyNames admitted,
                     py::handle patience) {
  TopicOptions options{.when_slow = static_cast<WhenSlow>(when_slow),
                       .history = history,
                       .admit = admitting(std::move(admitted)),
                       .patience = from_seconds(patience)};
  options.max_bytes = max_bytes.value_or(options.max_bytes);
  return {{Owner(Untyped::topic(host->runtime, name, topic_of(*type), std::move(options))), type, host}};
}

py::tuple subscribe(const Endpoint& peer, const std::string& name, const SharedType& type) {
  Owner subscription(Untyped::subscription(peer, name, topic_of(*type)));
  Receiver receiver({Owner(usable(subscription.shared()).inbox()), type}, Receiver::RunsBy::missed);
  return py::make_tuple(SubscriptionEnd{std::move(subscription), type}, std::move(receiver));
}

}  // namespace

void bind_topics(py::module_& module) {
  bind_sending<Publisher>(module, "Publisher")
      .def(py::init(&make_topic))
      .def("subscribers", [](const Publisher& topic) { return topic.core().subscribers(); });
  bind_end<SubscriptionEnd>(module, "Subscription")
      .def("is_subscribed",
           [](const SubscriptionEnd& subscription) { return subscription.open_core().is_subscribed(); });
  module.def("subscribe", subscribe);
}

}  // namespace verbline::python
