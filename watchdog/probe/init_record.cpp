// Names a communicator at the start of its init, from what each of its ranks knows alone.

#include <unistd.h>

#include <cstring>
#include <ctime>

#include "ledger/torch_groups.h"
#include "probe/environment.h"
#include "probe/lifecycle.h"
#include "probe/log_stream.h"
#include "probe/nccl_hash.h"
#include "probe/routes.h"
#include "probe/session.h"

namespace nccl_diag::probe {
namespace {

using ledger::Origin;

std::uint64_t magic_of(const UniqueId& id) {
    std::uint64_t magic = 0;
    std::memcpy(&magic, id.bytes, sizeof magic);
    return magic;
}

std::uint64_t describe_unique(Record& record, const InitCall& call) {
    record.lineage.magic = magic_of(*call.unique_id);
    record.lineage.predicted_hash = nccl_hash(*call.unique_id);
    return record.lineage.predicted_hash;
}

void describe_child(Record& record, Record& parent, std::int32_t split_number, int colour) {
    record.identity.parent_serial = parent.serial();
    record.identity.child_number = ++parent.lineage.children;
    const std::uint64_t parent_hash = parent.identity.nccl_hash;
    if (parent_hash != 0) record.lineage.predicted_hash = nccl_hash(parent_hash, split_number, colour);
    record.lineage.magic = record.lineage.predicted_hash;
}

std::uint64_t describe_split(Record& record, Record& parent, const InitCall& call) {
    describe_child(record, parent, ++parent.lineage.splits, call.colour);
    record.lineage.colourless = call.colour == no_colour;
    return nccl_hash(parent.identity.id, parent.lineage.splits, call.colour);
}

/// The excluded ranks make no call, so a shrink cannot be named by its place among the parent's children.
std::uint64_t describe_shrink(Record& record, Record& parent, const InitCall& call) {
    describe_child(record, parent, 0, 0);
    record.identity.excluded_count = call.excluded.size();
    std::uint64_t in_any_order = 0;
    for (std::size_t i = 0; i < call.excluded.size(); ++i) {
        if (i < ledger::excluded_capacity) record.detail->excluded[i].set(call.excluded[i]);
        in_any_order += nccl_hash(call.excluded[i]);
    }
    return nccl_hash(parent.identity.id, in_any_order);
}

/// In a grow, new ranks have only the id, and most old ones only the parent. Both can derive the magic.
std::uint64_t describe_grow(Record& record, Record* parent, const InitCall& call) {
    if (parent) {
        record.identity.rank = parent->identity.rank;
        const auto number = static_cast<std::uint64_t>(++parent->lineage.splits);
        record.lineage.magic = nccl_hash(parent->lineage.magic, number);
    }
    if (call.unique_id) record.lineage.magic = magic_of(*call.unique_id);
    record.lineage.predicted_hash = nccl_hash(record.lineage.magic, static_cast<std::uint64_t>(call.size));
    return record.lineage.predicted_hash;
}

std::uint64_t describe(Record& record, Record* parent, const InitCall& call) {
    switch (call.origin) {
        case Origin::split:
            return describe_split(record, *parent, call);
        case Origin::shrink:
            return describe_shrink(record, *parent, call);
        case Origin::grow:
            return describe_grow(record, parent, call);
        case Origin::init_all:
            return call.call_number;
        default:
            return describe_unique(record, call);
    }
}

bool can_be_named(const InitCall& call, const Record* parent) {
    if (!call.result) return false;
    if (call.origin == Origin::init_all) return true;
    if (call.origin == Origin::split || call.origin == Origin::shrink) return parent != nullptr;
    if (call.origin == Origin::grow && call.parent) {
        return parent && (call.unique_id || parent->lineage.magic != 0);
    }
    return call.unique_id != nullptr;
}

/// The name in the init's config, or else that of PyTorch's process group.
std::string_view name_of_group(const Interpreter& python, const InitCall& call, std::span<char> buffer) {
    const auto* config = static_cast<const Config*>(call.config);
    if (config && config->has_name()) return {config->name, strnlen(config->name, buffer.size())};
    const std::uintptr_t thread = python.own_thread();
    if (thread == 0) return {};
    const ledger::PythonReader reader = python.reader();
    const ledger::TorchGroups groups(reader, thread);
    const std::string_view description = groups.description(buffer);
    return description.empty() ? groups.name_in_use(buffer) : description;
}

}  // namespace

std::uint64_t unique_number() {
    static ledger::Cell<std::uint64_t> calls;
    calls.add_shared(1);
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    return nccl_hash(now, getpid(), calls.get(), reinterpret_cast<std::uintptr_t>(&now));
}

void note_use_of_nccl() {
    Session* session = start_session();
    if (!session) return;
    const SessionLock lock;
    record_environment(*session);
}

Record* open_init(const InitCall& call, const void* caller) {
    const KeepErrno keep;
    Session* session = start_session();
    if (!session) return nullptr;
    Record* parent = session->registry.find(call.parent);
    if (!parent) parent = adopt(call.parent);
    const bool prediction_holds = release_of(call.function) >= 22600;
    if (call.rank == 0) show_version_line();
    const ledger::SiteId site = session->call_sites.current(caller);
    char buffer[sizeof ledger::Identity::name - 1];
    const std::string_view name = name_of_group(session->call_sites.python(), call, buffer);

    const SessionLock lock;
    record_environment(*session);
    Record* record = can_be_named(call, parent) ? open_record(*session) : nullptr;
    if (!record) return nullptr;
    ledger::Identity& identity = record->identity;
    identity.origin = call.origin;
    identity.rank = call.rank;
    identity.size = call.size;
    std::memcpy(identity.init_call, call.name, strnlen(call.name, sizeof identity.init_call - 1));
    std::ranges::copy(name, identity.name);
    identity.made_at = site;
    record->lineage.result = call.result;
    record->lineage.init = call.function;
    name_record(*session, *record, describe(*record, parent, call));
    if (prediction_holds && !record->lineage.colourless) identity.nccl_hash = record->lineage.predicted_hash;
    record->summary->life.wrapped.set(true);
    return record;
}

}  // namespace nccl_diag::probe
