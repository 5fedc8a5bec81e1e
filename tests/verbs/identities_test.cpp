// What a peer can READ if it goes round verbline, and posts on its own queue pair with any key that exists.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <future>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <verbline/verbline.hpp>

#include "tests/verbs/guest.hpp"

namespace {

// What the process has done with libibverbs, while a test looks on.
struct Spy {
  std::mutex mutex;
  bool is_looking = false;
  std::vector<ibv_context*> makers;  // of each queue pair
  std::map<ibv_context*, ibv_qp*> latest;
  std::set<std::uint32_t> keys_used;
  decltype(ibv_context_ops::post_send) post_send = nullptr;
} spy;

int post_send_in_sight(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused) {
  std::unique_lock lock(spy.mutex);
  for (const ibv_send_wr* each = first; each != nullptr; each = each->next)
    if (each->opcode == IBV_WR_RDMA_READ) spy.keys_used.insert(each->wr.rdma.rkey);
  lock.unlock();
  return spy.post_send(qp, first, refused);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
  ibv_qp* const qp =
      reinterpret_cast<decltype(&ibv_create_qp)>(dlsym(RTLD_NEXT, "ibv_create_qp"))(pd, wanted);
  const std::lock_guard lock(spy.mutex);
  if (qp == nullptr || !spy.is_looking) return qp;
  spy.makers.push_back(qp->context);
  spy.latest[qp->context] = qp;
  if (qp->context->ops.post_send != post_send_in_sight)
    spy.post_send = std::exchange(qp->context->ops.post_send, post_send_in_sight);
  return qp;
}

namespace verbline::test {
namespace {

struct Identities {
  static constexpr std::size_t kBytes = 128 << 10;

  struct Reader {
    Runtime runtime;
    Endpoint dialled{};
    Endpoint accepted{};
    std::size_t its_first_queue_pair = 0;
    ibv_context* context = nullptr;
  };

  Identities() {
    const std::lock_guard lock(spy.mutex);
    spy.is_looking = true;
    spy.makers.clear();
    spy.keys_used.clear();
  }
  ~Identities() {
    const std::lock_guard lock(spy.mutex);
    spy.is_looking = false;
  }

  static Config with(std::vector<Key> keys) {
    Config config{
        .spin = {}, .connect_timeout = std::chrono::seconds(60), .link_timeout = std::chrono::seconds(20)};
    config.keys = std::move(keys);
    config.encryption = Encryption::messages;
    config.max_rails = 1;
    return config;
  }

  // A dialler makes its queue pair before the acceptor does.
  Reader connect(const Key& key) {
    std::unique_lock lock(spy.mutex);
    Reader reader{.runtime = Runtime(with({key})), .its_first_queue_pair = spy.makers.size()};
    lock.unlock();
    reader.dialled = reader.runtime.connect(listener.address());
    reader.dialled.outbox<int>("hello").send(0);
    reader.accepted = hellos.receive().sender();
    lock.lock();
    reader.context = spy.makers.at(reader.its_first_queue_pair);
    return reader;
  }

  // Gives the key that the reader was given for it.
  std::uint32_t read_in_order(Reader& reader, const Share& share) {
    const std::set<std::uint32_t> before = keys_used();
    reader.dialled.read(reader.runtime.allocate(kBytes), share.remote(), std::array{Extent{0, 0, kBytes}})
        .wait();
    std::set<std::uint32_t> fresh = keys_used();
    std::erase_if(fresh, [&](std::uint32_t key) { return before.contains(key); });
    REQUIRE(fresh.size() == 1);
    return *fresh.begin();
  }

  static std::set<std::uint32_t> keys_used() {
    const std::lock_guard lock(spy.mutex);
    return spy.keys_used;
  }

  // A READ that is refused breaks the link, which then recovers.
  static bool can_read(Reader& reader, std::uint32_t key, const Buffer& memory) {
    reader.dialled.wait_connected();
    const auto recoveries = reader.dialled.stats().recoveries;
    std::unique_lock lock(spy.mutex);
    ibv_qp* const qp = spy.latest.at(reader.context);
    lock.unlock();
    std::array<std::atomic<char>, 64> landed{};
    ibv_mr* const target = ibv_reg_mr_iova2(qp->pd, landed.data(), sizeof landed,
                                            reinterpret_cast<std::uintptr_t>(landed.data()),
                                            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    REQUIRE(target != nullptr);
    ibv_sge piece{reinterpret_cast<std::uintptr_t>(landed.data()), sizeof landed, target->lkey};
    ibv_send_wr request{};
    request.wr_id = UINT64_MAX;  // of no link
    request.sg_list = &piece;
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_READ;
    request.wr.rdma = {reinterpret_cast<std::uintptr_t>(memory.data()), key};
    ibv_send_wr* refused = nullptr;
    REQUIRE(spy.post_send(qp, &request, &refused) == 0);
    while (landed.back() == 0 && reader.dialled.stats().recoveries == recoveries)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    ibv_dereg_mr(target);
    return landed.back() != 0;
  }

  const Key alice_key{"alice", "her secret"};
  const Key bob_key{"bob", "his secret"};
  std::vector<std::byte> memory = std::vector(2 * kBytes, std::byte{1});
  Runtime owner{with({alice_key, bob_key})};
  Mailbox<int> hellos = owner.mailbox<int>("hello");
  Listener listener = owner.listen("rdma://" + kRail0 + ":0");
  Buffer arena = owner.register_memory(memory, {}, {.pin = true});
  Buffer hers = arena.slice(0, kBytes);
  Buffer his = arena.slice(kBytes, kBytes);
};

}  // namespace

TEST_SUITE_BEGIN("identities");

TEST_CASE_FIXTURE(Identities,
                  "no key lets one identity read what was shared with another, or lives past a revoke") {
  Reader alice = connect(alice_key);
  Reader bob = connect(bob_key);
  Share her_share = alice.accepted.share(hers, Permit::read);
  const Share his_share = bob.accepted.share(his, Permit::read);
  const std::uint32_t her_key = read_in_order(alice, her_share);
  const std::uint32_t his_key = read_in_order(bob, his_share);
  CHECK(can_read(alice, her_key, hers));
  CHECK(can_read(bob, his_key, his));
  CHECK_FALSE(can_read(bob, his_key, hers));
  CHECK_FALSE(can_read(bob, her_key, hers));

  std::promise<void> revoked;
  her_share.revoke([&] { revoked.set_value(); });
  revoked.get_future().wait();
  CHECK_FALSE(can_read(alice, her_key, hers));
}

TEST_CASE_FIXTURE(Identities, "no key lets one identity read what is being sent to another") {
  Reader alice = connect(alice_key);
  Reader bob = connect(bob_key);
  std::promise<std::uint32_t> fetched;
  std::promise<void> tried;
  const auto taking = alice.runtime.on<Buffer>("pages", [&](Message<Buffer>& /*message*/) {
    fetched.set_value(*keys_used().begin());
    tried.get_future().wait();  // so the message is not confirmed yet
  });
  auto outbox = alice.accepted.outbox<Buffer>("pages");
  outbox.send(hers);
  const std::uint32_t her_key = fetched.get_future().get();
  CHECK(can_read(alice, her_key, hers));
  CHECK_FALSE(can_read(bob, her_key, hers));
  tried.set_value();
  outbox.flush();
  CHECK_FALSE(can_read(alice, her_key, his));
}

TEST_SUITE_END();

}  // namespace verbline::test
