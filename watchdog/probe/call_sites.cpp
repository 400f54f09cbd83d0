#include "probe/call_sites.h"

#include <sys/syscall.h>
#include <unistd.h>
#include <charconv>

#include "ledger/collective.h"
#include "probe/elf.h"
#include "probe/session.h"

namespace nccl_diag::probe {
namespace {

using ledger::PythonReader;
using ledger::SiteId;
using Address = PythonReader::Address;

bool has(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

std::uint64_t mix(std::uint64_t key, std::uint64_t one, std::uint64_t other) {
    return (key + other) * 0x9e3779b97f4a7c15 + one;
}

Address word_at(Address place) {
    return *reinterpret_cast<const Address*>(place);
}

/// Stands for the calling thread's Python frames; 0 if it has none. A thread's own frames cannot change while
/// it is inside a call, so this needs neither the GIL nor a check.
std::uint64_t key_of_own_frames(const ledger::PythonLayout& layout, Address thread) {
    Address frame = word_at(thread + layout.thread_frame);
    if (layout.c_frame_frame >= 0 && frame != 0) frame = word_at(frame + layout.c_frame_frame);
    std::uint64_t key = 0;
    for (std::size_t depth = 0; frame != 0 && depth < PythonReader::max_depth; ++depth) {
        key = mix(key, word_at(frame + layout.frame_code), word_at(frame + layout.frame_position));
        frame = word_at(frame + layout.frame_previous);
    }
    return key;
}

bool is_programs_start(const PythonReader& reader, Address code) {
    char buffer[32];
    const std::string_view function = reader.function_of(code, buffer);
    return function == "<module>" || function == "_run_module_as_main";
}

/// Writes the text of one site, as far as there is room.
class SiteText {
  public:
    SiteText(const Interpreter& python, std::span<char> room) : python_(python), room_(room) {}

    std::uint32_t size() const { return static_cast<std::uint32_t>(used_); }

    /// The code must be running or be held by a traceback, since Python's own function finds the line.
    void add_frame(Address code, int position) {
        if (room_.size() - used_ < 3 * (max_field + 1)) return;
        const int line = python_.line_at(code, position);
        end_field(std::to_chars(field().data(), field().data() + max_field, line).ptr - field().data());
        end_field(python_.reader().file_of(code, field()).size());
        end_field(python_.reader().function_of(code, field()).size());
    }

    /// True if the outermost frame shows that Python has started the thread.
    bool add_frames(Address thread) {
        const PythonReader reader = python_.reader();
        Address outermost = 0;
        reader.for_each_frame(thread, [&](Address frame, Address code) {
            add_frame(code, reader.position_of(frame));
            outermost = code;
            return true;
        });
        char buffer[32];
        return is_programs_start(reader, outermost) || reader.function_of(outermost, buffer) == "_bootstrap";
    }

    /// Gives the address, within its module's file, of the call that returns to `caller`.
    std::uint64_t add_module(const void* caller) {
        std::uint64_t address = 0;
        for_each_library([&](const Library& library) {
            if (!holds(library, caller) || room_.size() - used_ <= max_field) return;
            address = reinterpret_cast<Address>(caller) - library.dlpi_addr - 1;
            const std::size_t length = strnlen(library.dlpi_name, max_field);
            std::memcpy(field().data(), library.dlpi_name, length);
            end_field(length != 0 ? length
                                  : std::max(0L, readlink("/proc/self/exe", field().data(), max_field)));
        });
        return address;
    }

  private:
    static constexpr std::size_t max_field = 512;

    std::span<char> field() const { return room_.subspan(used_, max_field); }
    /// The room starts as zeros, but a read that failed half way may have left bytes in it.
    void end_field(std::size_t length) {
        room_[used_ + length] = '\0';
        used_ += length + 1;
    }

    const Interpreter& python_;
    std::span<char> room_;
    std::size_t used_ = 0;
};

}  // namespace

void CallSites::attach(ledger::Program& program) {
    program_ = &program;
    python_ = find_interpreter();
    program.python_minor.set(python_.layout ? python_.layout->minor : 0);
    program.call_sites.count.set(1);
}

SiteId CallSites::find(std::uint64_t key) const {
    // The table is never more than half full, so the search ends.
    for (std::size_t at = key >> 52;; ++at) {
        const std::uint64_t entry = table_[at % table_size].get();
        if (entry == 0 || (entry ^ key) >> 16 == 0) return static_cast<SiteId>(entry);
    }
}

/// `describe` fills in the site and its text, and says whether that is of a thread that Python did not start.
template <typename Describe>
[[gnu::always_inline]] inline SiteId CallSites::find_or_add(std::uint64_t key, Describe describe) {
    key = ledger::scramble(key);
    if (const SiteId known = find(key)) [[likely]]
        return known;
    ledger::CallSites& shared = program_->call_sites;
    if (shared.count.get() >= ledger::site_capacity || !adding_.replace(false, true)) return 0;
    const KeepErrno keep;
    SiteId id = find(key);
    if (id == 0 && shared.count.get() < ledger::site_capacity) {
        id = static_cast<SiteId>(shared.count.get());
        SiteText text(python_, std::span(shared.text).subspan(text_used_));
        ledger::CallSite site{.text_begin = text_used_};
        on_library_thread_[id].set(describe(site, text));
        site.text_end = text_used_ += text.size();
        shared.sites[id].set(site);
        shared.count.set(id + 1);
        std::size_t at = key >> 52;
        while (!table_[at % table_size].replace(0, (key & ~std::uint64_t{0xffff}) | id)) {
            ++at;
        }
    }
    adding_.set(false);
    return id;
}

/// The frames are followed directly only after the kernel has once followed them for us, and they made sense.
[[gnu::noinline]] bool CallSites::verify_layout(Address thread) {
    if (layout_wrong_.get()) return false;
    const KeepErrno keep;
    bool any = false;
    const bool sound = python_.reader().for_each_frame(thread, [&](Address, Address) { return any = true; });
    layout_wrong_.set(!sound);
    layout_verified_.set(sound && any);
    return sound && any;
}

void CallSites::note_python_thread(Address thread) {
    if (python_threads_[0].get() == thread) [[likely]]
        return;
    program_->python_thread.set(thread);
    if (main_thread_.get() == 0 && syscall(SYS_gettid) == getpid()) main_thread_.set(thread);
    Address displaced = thread;
    for (ledger::Cell<Address>& entry : python_threads_) {
        const Address older = entry.get();
        entry.set(displaced);
        displaced = older;
        if (displaced == thread) break;
    }
}

/// A frame that goes on or returns changes its position, so the positions of a few frames show that the
/// thread is still in the same call.
CallSites::Backward CallSites::look_for_backward(Address thread) {
    const PythonReader reader = python_.reader();
    const ledger::PythonLayout& layout = *python_.layout;
    Backward found{};
    std::uint64_t key = 0;
    Address outermost = 0;
    const bool sound = reader.for_each_frame(thread, [&](Address frame, Address code) {
        char buffer[512];
        const bool innermost = key == 0;
        if (innermost && !has(reader.function_of(code, buffer), "backward")) return false;
        const Address position = reader.read(frame + layout.frame_position);
        if (found.count < Backward::max_frames &&
            (innermost || !has(reader.file_of(code, buffer), "/lib/python"))) {
            found.places[found.count] = {reinterpret_cast<void*>(frame + layout.frame_position),
                                         sizeof position};
            found.positions[found.count++] = position;
        }
        key = mix(key, code, position);
        outermost = frame;
        return true;
    });
    if (!sound || key == 0) return {};
    found.site = find_or_add(~key, [&](ledger::CallSite&, SiteText& text) {
        text.add_frames(thread);
        return false;
    });
    // From 3.11 a thread's first 16 KiB of frames are in a block that lives as long as the thread.
    constexpr Address first_block = 16 << 10;
    const auto is_in_first_block = [&](const iovec& place) {
        const auto address = reinterpret_cast<Address>(place.iov_base);
        return address > outermost && address < outermost - outermost % ledger::page + first_block;
    };
    found.stays_mapped = layout.minor >= 11 && thread == main_thread_.get() &&
                         is_programs_start(reader, reader.code_of(outermost)) &&
                         std::all_of(found.places, found.places + found.count, is_in_first_block);
    return found;
}

bool CallSites::Backward::is_unchanged() const {
    Address now[max_frames];
    const iovec local{now, count * sizeof(Address)};
    for (std::size_t index = 0; stays_mapped && index < count; ++index) {
        now[index] = __atomic_load_n(static_cast<const Address*>(places[index].iov_base), __ATOMIC_RELAXED);
    }
    return site != 0 &&
           (stays_mapped ||
            process_vm_readv(getpid(), &local, 1, places, count, 0) == static_cast<ssize_t>(local.iov_len)) &&
           std::equal(now, now + count, positions);
}

/// Autograd's threads run a backward pass while the thread that called backward() waits. That thread may wake
/// and free its frames at any moment, so only the kernel may read them for us, unless their memory stays
/// mapped. The kernel is slow, so it is asked only if there has been time for a new pass, and ever less often
/// while it finds none.
SiteId CallSites::find_backward() {
    constexpr std::uint64_t min_pause_ns = 200'000;
    constexpr std::uint64_t max_pause_ns = 100'000'000;
    for (const Backward& known : backwards_) {
        if (known.stays_mapped && known.is_unchanged()) return known.site;
    }
    const std::uint64_t now = monotonic_ns();
    if (now - backward_read_at_ns_ < backward_pause_ns_) return backward_site_.get();
    const KeepErrno keep;
    const Backward* known = std::ranges::find_if(backwards_, &Backward::is_unchanged);
    SiteId site = known != std::end(backwards_) ? known->site : 0;
    for (std::size_t index = 0; site == 0 && index < thread_count && python_threads_[index].get() != 0;
         ++index) {
        const Backward found = look_for_backward(python_threads_[index].get());
        site = found.site;
        if (site != 0) backwards_[backwards_found_++ % std::size(backwards_)] = found;
    }
    backward_read_at_ns_ = now;
    backward_pause_ns_ =
        site != 0 ? min_pause_ns : std::clamp(2 * backward_pause_ns_, min_pause_ns, max_pause_ns);
    return site;
}

[[gnu::noinline]] SiteId CallSites::site_in_backward() {
    if (python_threads_[0].get() == 0 || python_.is_finalizing()) return 0;
    if (reading_backward_.replace(false, true)) {
        backward_site_.set(find_backward());
        reading_backward_.set(false);
    }
    return backward_site_.get();
}

SiteId CallSites::current(const void* caller) {
    const Address thread = python_.own_thread();
    const bool readable = thread != 0 && (layout_verified_.get() || verify_layout(thread));
    const std::uint64_t frames = readable ? key_of_own_frames(*python_.layout, thread) : 0;
    const std::uint64_t key = frames != 0 ? frames : reinterpret_cast<Address>(caller);
    const SiteId own = find_or_add(key, [&](ledger::CallSite& site, SiteText& text) {
        if (frames != 0) return !text.add_frames(thread);
        site.address = text.add_module(caller);
        return python_.layout != nullptr;
    });
    const SiteId outer = on_library_thread_[own].get() ? site_in_backward() : 0;
    if (outer == 0) {
        if (frames != 0) note_python_thread(thread);
        return own;
    }
    if (frames == 0) return outer;
    return find_or_add(mix(key, own, outer), [&](ledger::CallSite& site, SiteText& text) {
        site.outer = outer;
        text.add_frames(thread);
        return false;
    });
}

SiteId CallSites::of_exception(Address exception) {
    constexpr std::size_t max_entries = 64;
    std::pair<Address, int> entries[max_entries];
    std::size_t count = 0;
    std::uint64_t key = 1;
    python_.reader().for_each_traceback_entry(exception, [&](Address code, int position) {
        entries[count++ % max_entries] = {code, position};
        key = mix(key, code, position);
    });
    return find_or_add(key, [&](ledger::CallSite&, SiteText& text) {
        for (std::size_t age = 0; age < std::min(count, max_entries); ++age) {
            const auto [code, position] = entries[(count - 1 - age) % max_entries];
            text.add_frame(code, position);
        }
        return false;
    });
}

}  // namespace nccl_diag::probe
