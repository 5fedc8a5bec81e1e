// The C API's Buffers, Shares and Transfers.
#include "c/handles.hpp"

namespace verbline::VERBLINE_ABI::detail::c {
namespace {

static_assert(VERBLINE_PERMIT_READ_WRITE == static_cast<int>(Permit::read_write) &&
              sizeof(verbline_extent) == sizeof(Extent));

template <auto Begin>
verbline_status begin_transfer(const verbline_endpoint* endpoint, const verbline_buffer* local,
                               verbline_remote_memory remote, const verbline_extent* extents,
                               std::size_t count, verbline_transfer** result) {
  return create(result, [&] {
    const std::span all = array(reinterpret_cast<const Extent*>(extents), count, "the list of extents");
    return verbline_transfer{(of(endpoint).*Begin)(of(local), std::bit_cast<RemoteMemory>(remote), all, {})};
  });
}

// For a Buffer with a `released`, which must not run if the call fails.
template <class Make>
verbline_status create_buffer(verbline_buffer** result, Make make) {
  return guarded([&] {
    verbline_buffer*& place = given(result, "the place for the buffer");
    auto handle = std::make_unique<verbline_buffer>();
    handle->buffer = make();
    place = handle.release();
  });
}

}  // namespace

extern "C" {

verbline_status verbline_allocate(verbline_runtime* runtime, size_t size, verbline_buffer** result) {
  return create_buffer(result, [&] { return of(runtime).allocate(size); });
}
verbline_status verbline_allocate_uninitialised(verbline_runtime* runtime, size_t size,
                                                verbline_buffer** result) {
  return create_buffer(result, [&] { return of(runtime).allocate_uninitialised(size); });
}

verbline_status verbline_register_memory(verbline_runtime* runtime, void* data, size_t size,
                                         verbline_callback released, void* user,
                                         const verbline_memory_options* from, verbline_buffer** result) {
  return create_buffer(result, [&] {
    const verbline_memory_options in = options_or(from);
    MemoryOptions options{
        .pin = in.pin, .cpu_access = in.no_cpu_access == 0, .dmabuf_offset = in.dmabuf_offset};
    if (in.has_dmabuf) options.dmabuf_fd = in.dmabuf_fd;
    options.devices = texts(in.devices, in.device_count, "the devices", "the name of a device");
    return of(runtime).register_memory(array(static_cast<std::byte*>(data), size, "the memory"),
                                       bound(released, user), options);
  });
}
verbline_status verbline_buffer_slice(const verbline_buffer* buffer, size_t offset, size_t size,
                                      verbline_callback released, void* user, verbline_buffer** result) {
  return create_buffer(result, [&] { return of(buffer).slice(offset, size, bound(released, user)); });
}
void* verbline_buffer_data(const verbline_buffer* buffer) {
  return buffer != nullptr ? buffer->buffer.data() : nullptr;
}
size_t verbline_buffer_size(const verbline_buffer* buffer) {
  return buffer != nullptr ? buffer->buffer.size() : 0;
}
void verbline_buffer_destroy(verbline_buffer* buffer) { delete buffer; }

verbline_status verbline_share_open(const verbline_endpoint* endpoint, const verbline_buffer* buffer,
                                    int permit, verbline_share** result) {
  return create(result, [&] {
    const Permit chosen = choice(permit, Permit::read_write, "the permit", "VERBLINE_PERMIT_*");
    return verbline_share{of(endpoint).share(of(buffer), chosen)};
  });
}
verbline_status verbline_runtime_share(verbline_runtime* runtime, const verbline_buffer* buffer, int permit,
                                       verbline_admit admit, void* user, verbline_share** result) {
  return create(result, [&] {
    const Permit chosen = choice(permit, Permit::read_write, "the permit", "VERBLINE_PERMIT_*");
    return verbline_share{of(runtime).share(of(buffer), chosen, admitting(admit, user))};
  });
}

verbline_remote_memory verbline_share_remote(const verbline_share* share) {
  return std::bit_cast<verbline_remote_memory>(share != nullptr ? share->share.remote() : RemoteMemory());
}
verbline_status verbline_share_revoke(verbline_share* share, verbline_callback done, void* user) {
  return guarded([&] { given(share, "the share").share.revoke(bound(done, user)); });
}
void verbline_share_destroy(verbline_share* share) { delete share; }

verbline_status verbline_read(const verbline_endpoint* endpoint, const verbline_buffer* into,
                              verbline_remote_memory from, const verbline_extent* extents, size_t count,
                              verbline_transfer** result) {
  return begin_transfer<&Endpoint::read>(endpoint, into, from, extents, count, result);
}
verbline_status verbline_write(const verbline_endpoint* endpoint, const verbline_buffer* from,
                               verbline_remote_memory into, const verbline_extent* extents, size_t count,
                               verbline_transfer** result) {
  return begin_transfer<&Endpoint::write>(endpoint, from, into, extents, count, result);
}
verbline_status verbline_transfer_wait(const verbline_transfer* transfer, int64_t timeout) {
  return guarded([&] { of(transfer).wait(Duration(timeout)); });
}
verbline_status verbline_transfer_on_done(const verbline_transfer* transfer,
                                          void (*done)(void*, verbline_status), void* user) {
  return guarded([&] {
    given(done, "the callback");
    of(transfer).on_done([=](const std::optional<Error>& error) { done(user, report(error)); });
  });
}
void verbline_transfer_cancel(const verbline_transfer* transfer) {
  if (transfer != nullptr) transfer->transfer.cancel();
}
void verbline_transfer_destroy(verbline_transfer* transfer) { delete transfer; }

}  // extern "C"
}  // namespace verbline::VERBLINE_ABI::detail::c
