// The C API's topics and subscriptions.
#include "c/conversions.hpp"

namespace verbline::VERBLINE_ABI::detail::c {
namespace {

static_assert(VERBLINE_WHEN_SLOW_SKIP == static_cast<int>(WhenSlow::skip));

ChannelType topic_of(verbline_type type) {
  return is_buffer(type) ? topic_channel<Buffer>() : topic_channel<std::string>();
}

TopicOptions topic_options(const verbline_topic_options* from) {
  const verbline_topic_options in = options_or(from);
  TopicOptions options{.when_slow = choice(in.when_slow, WhenSlow::skip, "when_slow", "VERBLINE_WHEN_SLOW_*"),
                       .history = in.history,
                       .admit = admitting(in.admit, in.admit_user)};
  if (in.max_bytes != 0) options.max_bytes = in.max_bytes;
  if (in.patience != 0) options.patience = Duration(in.patience);
  return options;
}

}  // namespace

extern "C" {

verbline_status verbline_topic_open(verbline_runtime* runtime, const char* name, verbline_type type,
                                    const verbline_topic_options* options, verbline_topic** result) {
  return create(result, [&] {
    return verbline_topic{
        Owner(Untyped::topic(of(runtime), text(name, "the name"), topic_of(type), topic_options(options))),
        type};
  });
}
verbline_status verbline_publish(verbline_topic* topic, verbline_payload payload) {
  return send_payload(topic, payload, WhenFull::wait);
}
verbline_status verbline_try_publish(verbline_topic* topic, verbline_payload payload) {
  return send_payload(topic, payload, WhenFull::report);
}
verbline_status verbline_topic_on_writable(verbline_topic* topic, verbline_callback callback, void* user) {
  return guarded([&] { of(topic).on_writable(bound(callback, user)); });
}
size_t verbline_topic_subscribers(const verbline_topic* topic) {
  return topic != nullptr ? topic->core->subscribers() : 0;
}
void verbline_topic_destroy(verbline_topic* topic) { delete topic; }

verbline_status verbline_subscribe(const verbline_endpoint* endpoint, const char* topic, verbline_type type,
                                   verbline_subscription** result) {
  return create(result, [&] {
    return verbline_subscription{
        Subscription<Buffer>(Untyped::subscription(of(endpoint), text(topic, "the name"), topic_of(type)))};
  });
}
verbline_status verbline_subscription_wait_subscribed(verbline_subscription* subscription, int64_t timeout) {
  return guarded([&] { of(subscription).wait_subscribed(Duration(timeout)); });
}
verbline_status verbline_subscription_receive(verbline_subscription* subscription, int64_t timeout,
                                              verbline_message** result) {
  return receive_message(subscription, timeout, result);
}
verbline_status verbline_subscription_on_readable(verbline_subscription* subscription,
                                                  verbline_callback callback, void* user) {
  return guarded([&] { of(subscription).on_readable(bound(callback, user)); });
}
void verbline_subscription_destroy(verbline_subscription* subscription) { delete subscription; }

}  // extern "C"
}  // namespace verbline::VERBLINE_ABI::detail::c
