#pragma once
#include <utility>

#include "base/bytes.hpp"
#include "verbline/request.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The serving end of a channel, as far as several of its requests may use it at once.
class SharedResponder : public Responder {
 public:
  virtual void write_off(const PendingRequest&) = 0;  // it gets no answer
  virtual std::shared_ptr<const Metadata> adopt_metadata(ByteVector, PendingRequest&) noexcept = 0;
};

// Stands in for a channel's Responder in one request that a worker runs, since that one keeps the state of
// the batch that its loop is handling.
class WorkerResponder final : public Responder, public std::enable_shared_from_this<WorkerResponder> {
 public:
  WorkerResponder(std::shared_ptr<SharedResponder> channel, const PendingRequest& its_blank,
                  ByteVector metadata)
      : channel_(std::move(channel)), metadata_(std::move(metadata)) {
    blank = its_blank;
    surely_enough = forever;
  }

  bool has_time(const PendingRequest& request) noexcept override {
    return remaining(request) > Duration::zero();
  }
  void skip(const PendingRequest& request, Bytes /*body*/) override { channel_->write_off(request); }
  std::shared_ptr<const Metadata> take_metadata(PendingRequest& request) noexcept override {
    return channel_->adopt_metadata(std::move(metadata_), request);
  }
  std::shared_ptr<Responder> share() override { return shared_from_this(); }
  void on_handle_destroyed() noexcept override {}

  std::stop_token stop_token(const PendingRequest& request) override { return channel_->stop_token(request); }
  void reply(const PendingRequest& request, const ErasedValue& value) override {
    channel_->reply(request, value);
  }
  void fail(const PendingRequest& request, Errc errc, std::string_view reason) noexcept override {
    channel_->fail(request, errc, reason);
  }
  void fail_undecoded(const PendingRequest& request, Decoded why) noexcept override {
    channel_->fail_undecoded(request, why);
  }
  void report_exception() noexcept override { channel_->report_exception(); }
  Duration remaining(const PendingRequest& request) const override { return channel_->remaining(request); }
  Endpoint sender() const override { return channel_->sender(); }

 private:
  const std::shared_ptr<SharedResponder> channel_;
  ByteVector metadata_;
};

}  // namespace verbline::VERBLINE_ABI::detail
