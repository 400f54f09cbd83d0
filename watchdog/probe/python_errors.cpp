#include "probe/python_errors.h"

#include <unistd.h>

#include "probe/elf.h"
#include "probe/loaded.h"

namespace nccl_diag::probe {
namespace {

using SetError = void (*)(std::uintptr_t type, const char* message);
ledger::Cell<SetError> real_set_error;

ledger::PythonError error_of(const Session& session, ledger::SiteId site, std::string_view type,
                             std::string_view message) {
    ledger::PythonError error{site, session.ledger->driver.tickets.get(), {}};
    std::size_t used = 0;
    for (const std::string_view part : {type, std::string_view(message.empty() ? "" : ": "), message}) {
        const std::size_t length = std::min(part.size(), sizeof error.text - 1 - used);
        std::copy_n(part.begin(), length, error.text + used);
        used += length;
    }
    return error;
}

/// The caller holds the GIL, so there is one writer at a time. PyTorch raises the other classes of error in
/// the ordinary course of things, as at the end of an iteration.
void set_error_and_note(std::uintptr_t type, const char* message) {
    Session* session = current_session.get();
    if (session && message && session->call_sites.python().own_thread() != 0) {
        constexpr std::uintptr_t name_of_type = 24;
        const std::string_view name = *reinterpret_cast<const char* const*>(type + name_of_type);
        if (name == "RuntimeError" || name.ends_with("OutOfMemoryError")) {
            ledger::Program& program = session->ledger->program;
            program.raised[program.raised_so_far.get() % ledger::raised_count].set(
                error_of(*session, session->call_sites.current(nullptr), name, message));
            program.raised_so_far.add(1);
        }
    }
    real_set_error.get()(type, message);
}

/// Threads that write at the same moment may garble the copy, as they do the output itself.
ssize_t write_and_copy(int descriptor, const void* bytes, std::size_t size) {
    const ssize_t written = write(descriptor, bytes, size);
    const Session* session = descriptor == STDERR_FILENO && written > 0 ? current_session.get() : nullptr;
    if (!session) return written;
    ledger::StderrCopy& copy = session->ledger->program.stderr_copy;
    std::uint64_t end = copy.end.get();
    if (const std::uint64_t tickets = session->ledger->driver.tickets.get(); tickets != copy.tickets.get()) {
        copy.begin.set(end);
        copy.tickets.set(tickets);
    }
    const std::span<const char> all(static_cast<const char*>(bytes), written);
    for (const char byte : all.last(std::min(all.size(), ledger::stderr_capacity))) {
        copy.bytes[end++ % ledger::stderr_capacity] = byte;
    }
    copy.end.set(end);
    return written;
}

void redirect_write(const Library& library, const Import& import) {
    if (std::strcmp(import.name, "write") == 0)
        redirect(library, import, reinterpret_cast<void*>(write_and_copy));
}

void redirect_set_error(const Library& library, const Import& import) {
    if (std::strcmp(import.name, "PyErr_SetString") == 0)
        redirect(library, import, reinterpret_cast<void*>(set_error_and_note));
}

}  // namespace

void copy_python_errors() {
    const Definitions found = definitions_of("PyErr_SetString", Among::all);
    if (found.count != 1) return;
    real_set_error.set(reinterpret_cast<SetError>(found.found[0].address));
    for_each_library([&](const Library& library) {
        if (holds(library, found.found[0].address)) for_each_import(library, redirect_write);
        if (std::strstr(library.dlpi_name, "libtorch_python")) for_each_import(library, redirect_set_error);
    });
}

void note_error_at_closing(Session& session) {
    const std::uintptr_t thread = session.call_sites.python().own_thread();
    if (thread == 0) return;
    const KeepErrno keep;
    const ledger::PythonReader reader = session.call_sites.python().reader();
    const std::uintptr_t exception = reader.handled_exception(thread);
    char type_buffer[64];
    char message_buffer[sizeof ledger::PythonError::text];
    const std::string_view type = reader.type_name(exception, type_buffer);
    if (type.empty() || type == "SystemExit" || type == "KeyboardInterrupt" || type == "GeneratorExit")
        return;
    const ledger::PythonError error = error_of(session, session.call_sites.of_exception(exception), type,
                                               reader.message_of(exception, message_buffer));
    const SessionLock lock;
    session.ledger->program.closing_error.set(error);
}

}  // namespace nccl_diag::probe
