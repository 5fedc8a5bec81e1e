// The public handles.
#include "verbline/transfer.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace {

const Error* why_unusable(const std::shared_ptr<detail::TransferCore>& core) {
  if (!core) return &detail::empty_handle_error();
  return core->stamp.inherited() ? &detail::inherited_error() : nullptr;
}

}  // namespace

void Share::revoke(detail::PlainFunction<> done) {
  if (core_) {
    core_->refuse_if_inherited();
    core_->revoke(std::move(done));
  } else if (done) {
    done();
  }
}

void Transfer::wait(Timeout timeout) const {
  if (const Error* why = why_unusable(core_)) throw Error(*why);
  core_->wait(timeout);
}

void Transfer::on_done(detail::PlainFunction<const std::optional<Error>&> callback) const {
  const Error* why = why_unusable(core_);
  if (why == nullptr) return core_->on_done(std::move(callback));
  if (callback) callback(*why);
}

void Transfer::cancel() const {
  if (why_unusable(core_) == nullptr) core_->cancel();
}

bool Transfer::done() const { return why_unusable(core_) != nullptr || core_->done(); }

}  // namespace VERBLINE_ABI
}  // namespace verbline
