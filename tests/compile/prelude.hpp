// What every case of the *.cases files begins with.
#include <coroutine>
#include <verbline/verbline.hpp>

template <class T>
void receive(verbline::Runtime& runtime) {
  (void)runtime.mailbox<T>("box").try_receive();
}

template <class T>
void send(verbline::Endpoint& peer, const T& value) {
  peer.outbox<T>("box").send(value);
}

// These two make the compiler look at all that one side does with a message type.
#define RECEIVE(...) template void receive<__VA_ARGS__>(verbline::Runtime&)
#define SEND(...) template void send<__VA_ARGS__>(verbline::Endpoint&, const __VA_ARGS__&)

// A coroutine that does nothing until it is awaited.
struct Lazy {
  struct promise_type {
    Lazy get_return_object() { return {}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
};
