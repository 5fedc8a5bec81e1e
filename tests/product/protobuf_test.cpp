#include "verbline/protobuf.hpp"

#include <doctest/doctest.h>

#include <numeric>

#include "shop.pb.h"
#include "verbline/verbline.hpp"

namespace {

using namespace std::chrono_literals;
using shop::Order;
using shop::Receipt;
using verbline::Errc;

struct Pair {
  verbline::Runtime server;
  verbline::Runtime client;
  verbline::Listener listener = server.listen("tcp://127.0.0.1:0");
  verbline::Endpoint endpoint = client.connect(listener.address());
};

Order order_with_picture(std::size_t bytes) {
  Order order;
  order.set_item("lamp");
  order.add_quantities(2);
  order.add_quantities(300);
  order.set_picture(std::string(bytes, '\xff'));
  return order;
}

template <class Action>
std::optional<Errc> failure_of(Action action) try {
  action();
  return std::nullopt;
} catch (const verbline::Error& error) {
  return error.errc();
}

struct Basket {
  std::vector<Order> orders;
  std::optional<Receipt> receipt;
  static constexpr auto message_fields = std::tuple{&Basket::orders, &Basket::receipt};
};

}  // namespace

TEST_CASE_FIXTURE(Pair, "a protobuf message of any size arrives intact") {
  auto mailbox = server.mailbox<Order>("orders");
  auto outbox = endpoint.outbox<Order>("orders");
  for (const std::size_t bytes : {0U, 20'000U, 3'000'000U}) {
    const Order order = order_with_picture(bytes);
    outbox.send(order);
    CHECK((mailbox.receive(60s)->SerializeAsString() == order.SerializeAsString()));
  }
}

TEST_CASE_FIXTURE(Pair, "protobuf messages can be fields, requests and replies, also when empty") {
  const auto service = server.serve<Basket, Receipt>("pay", [](verbline::Request<Basket, Receipt>& basket) {
    Receipt receipt = basket->receipt.value();
    for (const Order& order : basket->orders) {
      const auto& quantities = order.quantities();
      receipt.set_total(std::accumulate(quantities.begin(), quantities.end(), receipt.total()));
    }
    basket.reply(receipt);
  });
  const auto pay = endpoint.caller<Basket, Receipt>("pay");
  CHECK(pay.call({{order_with_picture(1), order_with_picture(2)}, Receipt()}, 60s).total() == 604);
  CHECK_FALSE(pay.call({{}, Receipt()}, 60s).has_total());
}

TEST_CASE_FIXTURE(Pair, "another protobuf message is another type") {
  auto mailbox = server.mailbox<Order>("orders");
  auto outbox = endpoint.outbox<Receipt>("orders");
  CHECK(failure_of([&] {
          outbox.send({});
          outbox.flush(60s);
        }) == Errc::type_mismatch);
}

TEST_CASE_FIXTURE(Pair, "a message without a required field is refused, and the outbox goes on") {
  auto mailbox = server.mailbox<Order>("orders");
  auto outbox = endpoint.outbox<Order>("orders");
  CHECK(failure_of([&] { outbox.send({}); }) == Errc::malformed);
  outbox.send(order_with_picture(0));
  CHECK(mailbox.receive(60s)->item() == "lamp");
}

TEST_CASE("bytes that are cut short or lack a required field do not decode") {
  const std::string whole = order_with_picture(10).SerializeAsString();
  const auto bytes = std::as_bytes(std::span(whole));
  CHECK(verbline::Codec<Order>::decode(bytes).has_value());
  CHECK_FALSE(verbline::Codec<Order>::decode(bytes.first(bytes.size() - 1)).has_value());
  CHECK_FALSE(verbline::Codec<Order>::decode({}).has_value());
}
