// Types that gain fields, with either side the newer.
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

namespace first {

struct Item {
  static constexpr std::string_view message_name = "shop.Item";
  std::uint32_t id = 0;
  static constexpr auto message_fields = std::tuple{&Item::id};
};

struct Order {
  static constexpr std::string_view message_name = "shop.Order";
  std::vector<Item> items;
  std::optional<Item> gift;
  Buffer picture;
  static constexpr auto message_fields = std::tuple{&Order::items, &Order::gift, &Order::picture};
};

}  // namespace first

namespace second {

struct Item {
  static constexpr std::string_view message_name = "shop.Item";
  std::uint32_t id = 0;
  std::uint16_t count = 1;
  static constexpr auto message_fields = std::tuple{&Item::id, &Item::count};
  static constexpr std::size_t message_required = 1;
};

struct Order {
  static constexpr std::string_view message_name = "shop.Order";
  std::vector<Item> items;
  std::optional<Item> gift;
  Buffer picture;
  Buffer receipt{};
  std::string note = "none";
  static constexpr auto message_fields =
      std::tuple{&Order::items, &Order::gift, &Order::picture, &Order::receipt, &Order::note};
  static constexpr std::size_t message_required = 3;
};

}  // namespace second

struct Demanding {
  static constexpr std::string_view message_name = "shop.Item";
  std::uint32_t id = 0;
  std::uint16_t count = 1;
  static constexpr auto message_fields = std::tuple{&Demanding::id, &Demanding::count};
};

struct Forked {
  static constexpr std::string_view message_name = "shop.Item";
  std::uint32_t id = 0;
  std::string colour;
  static constexpr auto message_fields = std::tuple{&Forked::id, &Forked::colour};
  static constexpr std::size_t message_required = 1;
};

// A later version whose size varies. It needs no list of its fields.
struct Labelled {
  static constexpr std::string_view message_name = "shop.Item";
  std::uint32_t id = 0;
  std::string label = "plain";
  static constexpr std::size_t message_required = 1;
};

struct Padded {
  static constexpr std::string_view message_name = "shop.Item";
  std::uint32_t id = 0;
  std::array<char, KiB> notes{};
  static constexpr std::size_t message_required = 1;
};

template <class Item>
struct Shelf {
  std::map<std::string, Item> named;
  std::variant<bool, std::pair<Item, std::set<int>>> choice;
};

// Each level of vectors is five levels of types.
template <class Item>
struct Chain {
  struct Links {
    std::vector<Chain> all;
  };
  std::tuple<std::optional<Links>> next;
  Item item;
};

constexpr std::array kPictureSizes{0 * KiB, 1 * KiB, 100 * KiB};

Buffer picture(Runtime& runtime, std::size_t size) {
  return size == 0 ? Buffer() : patterned_buffer(runtime, size);
}

TEST_CASE("an older receiver skips appended fields, at any depth") {
  Pair pair;
  auto mailbox = pair.server.mailbox<first::Order>("orders");
  auto outbox = pair.endpoint.outbox<second::Order>("orders");
  for (const std::size_t size : kPictureSizes) {
    outbox.send({{{1, 10}, {2, 20}}, {{3, 30}}, picture(pair.client, size), picture(pair.client, 40 * KiB)});
    const auto order = mailbox.receive(pair.patience());
    REQUIRE(order->items.size() == 2);
    CHECK(order->items[1].id == 2);
    CHECK(order->gift.value().id == 3);
    CHECK(has_pattern(chars(order->picture), size));
  }
}

TEST_CASE("a newer receiver leaves the fields that it did not get at their defaults") {
  Pair pair;
  auto mailbox = pair.server.mailbox<second::Order>("orders");
  auto outbox = pair.endpoint.outbox<first::Order>("orders");
  for (const std::size_t size : kPictureSizes) {
    outbox.send({{{1}, {2}}, {}, picture(pair.client, size)});
    const auto order = mailbox.receive(pair.patience());
    REQUIRE(order->items.size() == 2);
    CHECK(order->items[1].id == 2);
    CHECK(order->items[1].count == 1);
    CHECK(!order->gift);
    CHECK(has_pattern(chars(order->picture), size));
    CHECK(order->note == "none");
  }
}

TEST_CASE("one handler takes both versions of a type of fixed size, in order") {
  Pair pair;
  std::array<Sequence, 2> sequences;
  const auto handler = pair.server.on<second::Item>(
      "items", [&](Message<second::Item>& item) { sequences.at(item->count - 1U).note(item->id); });
  auto older = pair.endpoint.outbox<first::Item>("items");
  auto newer = pair.endpoint.outbox<second::Item>("items");
  const Number count = pair.thinned(20'000);
  for (std::uint32_t id = 0; id < count; ++id) {
    older.send({id});
    newer.send({id, 2});
  }
  for (const Sequence& sequence : sequences) {
    CHECK(pair.eventually([&] { return sequence.count() == count; }));
    CHECK(sequence.faults() == 0);
  }
}

template <class Received, class Sent>
Message<Received> translated(Pair& pair, const std::string& name, const Sent& value) {
  auto mailbox = pair.server.mailbox<Received>(name);
  pair.endpoint.outbox<Sent>(name).send(value);
  return mailbox.receive(pair.patience());
}

TEST_CASE("a whole vector is translated whether or not its elements have one size") {
  Pair pair;
  const std::vector<first::Item> items{{1}, {2}};
  const std::vector<Labelled> labelled{{1, "a"}, {2, "b"}};
  CHECK(translated<std::vector<second::Item>>(pair, "both", items)->at(1).id == 2);
  CHECK(translated<std::vector<Labelled>>(pair, "theirs", items)->at(1).label == "plain");
  CHECK(translated<std::vector<first::Item>>(pair, "ours", labelled)->at(1).id == 2);
}

TEST_CASE("structs evolve inside maps, variants and tuples") {
  Pair pair;
  const Shelf<Labelled> sent{{{"a", {1, "x"}}, {"b", {2, "y"}}}, std::pair(Labelled{3, "z"}, std::set{4, 5})};
  const auto older = translated<Shelf<first::Item>>(pair, "older", sent);
  CHECK(older->named.at("b").id == 2);
  const auto newer = translated<Shelf<Labelled>>(pair, "newer", *older);
  CHECK(newer->named.at("b").label == "plain");
  CHECK(std::get<1>(newer->choice).first.id == 3);
  CHECK(std::get<1>(newer->choice).second == std::set{4, 5});
}

TEST_CASE("another version may nest as deeply as our own") {
  Pair pair;
  for (const unsigned depth : {detail::kMaxNesting, detail::kMaxNesting + 1}) {
    Chain<first::Item> root{};
    auto* last = &root;
    for (unsigned level = 0; level < depth; ++level)
      last = &std::get<0>(last->next).emplace().all.emplace_back();
    const auto message = translated<Chain<Labelled>>(pair, "depth " + std::to_string(depth), root);
    CHECK(static_cast<bool>(message) == (depth == detail::kMaxNesting));
  }
}

TEST_CASE("the defaults that a translation adds may take half of max_decoded_bytes") {
  Pair pair({[](Config& config) { config.max_message_bytes = config.max_decoded_bytes = 64 * KiB; }});
  CHECK(translated<std::vector<Padded>>(pair, "fits", std::vector<first::Item>(30))->size() == 30);
  CHECK(Failure(translated<std::vector<Padded>>(pair, "over", std::vector<first::Item>(40))) ==
        Errc::malformed);
}

template <class Ours, class Theirs>
void call_and_converse() {
  Pair pair;
  const auto service = pair.server.serve<Theirs, Theirs>("next", [](Request<Theirs, Theirs>& request) {
    request->id == 0 ? request.fail(request.metadata().at(0).second) : request.reply({request->id + 1});
  });
  const auto caller = pair.endpoint.caller<Ours, Ours>("next");
  CHECK(caller.call({7}, pair.patience()).id == 8);
  CHECK(thrown([&] { caller.call({0}, {pair.patience(), {{"why", "sold out"}}}); }).mentions("sold out"));

  Collected<Stream<Theirs, Theirs>> arrived;
  const auto acceptor = pair.server.accept<Theirs, Theirs>(
      "talk", [&](Stream<Theirs, Theirs> stream) { arrived.add(std::move(stream)); });
  auto near = pair.endpoint.stream<Ours, Ours>("talk");
  near.send({1});
  REQUIRE(pair.eventually([&] { return arrived.size() == 1; }));
  auto far = std::move(arrived.take().front());
  far.send({2});
  CHECK(far.receive(pair.patience())->id == 1);
  CHECK(near.receive(pair.patience())->id == 2);
}

TEST_CASE("calls and streams work between versions, whichever side is newer") {
  call_and_converse<first::Item, second::Item>();
  call_and_converse<second::Item, first::Item>();
}

TEST_CASE("a required field that the peer lacks, or another field in the same place, is a mismatch") {
  Pair pair;
  const auto original = pair.server.mailbox<first::Item>("original");
  const auto appended = pair.server.mailbox<second::Item>("appended");
  const Failure lacking = pair.failure_of(pair.endpoint.outbox<Demanding>("original"));
  CHECK(lacking == Errc::type_mismatch);
  CHECK(lacking.mentions("message_required"));
  CHECK(pair.failure_of(pair.endpoint.outbox<Forked>("appended")) == Errc::type_mismatch);
}

}  // namespace
}  // namespace verbline::test
