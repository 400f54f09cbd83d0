#include "evidence/frames.h"

#include <mutex>

namespace nccl_diag {

struct Frames::Shared {
    std::vector<Frame> frames;
    std::once_flag described;  ///< The collector's writers read the same frames as its rules.
    FrameTraits traits;
};

Frames::Frames(std::vector<Frame> frames) : shared_(std::make_shared<Shared>()) {
    shared_->frames = std::move(frames);
}

const std::vector<Frame>& Frames::all() const {
    static const std::vector<Frame> none;
    return shared_ ? shared_->frames : none;
}

std::vector<Frame>& Frames::edit() {
    *this = shared_.use_count() == 1 ? Frames(std::move(shared_->frames)) : Frames(all());
    return shared_->frames;
}

const FrameTraits& Frames::traits(FrameTraits (*work_out)(const std::vector<Frame>&)) const {
    static const FrameTraits none;
    if (!shared_) return none;
    std::call_once(shared_->described, [&] { shared_->traits = work_out(all()); });
    return shared_->traits;
}

void FramePool::forget_unused() {
    std::erase_if(known_, [](const Frames& frames) { return frames.shared_.use_count() <= 1; });
}

std::size_t FramePool::Hash::operator()(const Frames& frames) const {
    std::size_t hash = 0;
    for (const Frame& frame : frames) {
        hash = hash * 31 + std::hash<std::string>()(frame.function) + static_cast<std::size_t>(frame.line);
    }
    return hash;
}

}  // namespace nccl_diag
