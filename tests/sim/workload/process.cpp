#include "tests/sim/workload/process.hpp"

namespace verbline::sim {

bool is_some_payload(const Buffer& buffer) {
  const auto label = label_of(bytes_in(buffer));
  return label && is_payload(bytes_in(buffer), *label, buffer.size());
}

Process::Process(Network& network, Host& host, Config config, std::size_t pin_limit)
    : Node(network, host, std::move(config), pin_limit),
      watching_(runtime().on_state_change(
          [this](const Endpoint& endpoint, State state) { observe(endpoint, state); })) {}

Peer& Process::peer(const Endpoint& endpoint) {
  return peers_.try_emplace(endpoint.id(), Peer{endpoint}).first->second;
}

void Process::observe(const Endpoint& endpoint, State state) {
  const Shield shield;
  Peer& changed = peer(endpoint);
  const std::string what = fmt::format("endpoint {} is {}", endpoint.id(), to_string(state));
  world().note_text(config().name, what);
  require(!is_final(changed.state), what, " after its final state");
  require(state != changed.state || state == State::connecting, what, " twice in a row");
  require(state != State::recovering || changed.was_connected, what, " before it was connected");
  require(!is_final(state) || (state == State::failed) == endpoint.error().has_value(), what,
          ", but error() says otherwise");
  changed.state = state;
  if (is_final(state)) changed.ended = world().now();
  const bool first_connection = state == State::connected && !std::exchange(changed.was_connected, true);
  if (on_change) on_change(changed, first_connection);
}

std::function<void()> Process::wipe_on_release(std::span<std::byte> memory) {
  ++*unreleased_;
  return [memory, unreleased = unreleased_, done = std::make_shared<bool>()] {
    require(!std::exchange(*done, true), "a Buffer was released twice");
    std::fill(memory.begin(), memory.end(), std::byte{0xdd});
    --*unreleased;
  };
}

Buffer Process::make_buffer(Label label, std::size_t size) {
  const Shield shield;
  Random& random = world().random();
  const std::size_t margin = size == 0 || random.one_in(2) ? random.between(1, 100) : 0;
  Buffer buffer;
  try {
    if (!random.one_in(4)) buffer = runtime().allocate(margin + size);
  } catch (const Error& error) {
    require(error.errc() == Errc::out_of_memory || error.errc() == Errc::closed,
            "allocate failed: ", error.what());
  }
  if (buffer.size() == 0) {
    auto memory = std::make_shared<ByteVector>(margin + size);
    buffer = runtime().register_memory(*memory, [memory, wipe = wipe_on_release(*memory)] { wipe(); });
  }
  if (margin != 0) buffer = buffer.slice(margin, size, wipe_on_release({buffer.data() + margin, size}));
  write_payload({buffer.data(), size}, label);
  return buffer;
}

void Process::keep(const Buffer& buffer) {
  constexpr std::size_t kMostKept = 2;
  if (buffer.size() < sizeof(Label)) return;
  kept_.push_back(buffer);
  if (kept_.size() > kMostKept) drop_oldest_kept();
}

std::vector<Buffer> Process::some_kept() {
  std::vector<Buffer> some;
  while (!kept_.empty() && world().random().one_in(4)) some.push_back(world().random().pick_from(kept_));
  return some;
}

void Process::drop_kept() {
  while (!kept_.empty()) drop_oldest_kept();
}

void Process::drop_oldest_kept() {
  require(is_some_payload(kept_.front()), "a Buffer changed while the application held it");
  kept_.pop_front();
}

}  // namespace verbline::sim
