// The collectives, each over the ring of ranks.
#include <cstring>

#include "nccl/arithmetic.h"
#include "nccl/task.h"
#include "nccl/transfer.h"

namespace standin {
namespace {

using Bytes = std::span<char>;

class Collective {
  public:
    Collective(ncclComm& comm, const Task& task) : comm_(comm), task_(task), element_(size_of(task.type)) {}

    void broadcast() {
        const Bytes out = output(task_.bytes());
        if (comm_.rank == task_.root) {
            memmove(out.data(), task_.in, out.size());
        } else {
            step(std::nullopt, out);
        }
        if (comm_.next() != task_.root) step(out, std::nullopt);
    }

    void reduce_to_root() {
        std::vector<char> values(task_.bytes());
        contribute(values);
        if (comm_.previous() != task_.root) step_reducing(std::nullopt, values);
        if (comm_.rank == task_.root) {
            deliver(values, output(values.size()));
        } else {
            step(values, std::nullopt);
        }
    }

    void all_gather() {
        const Bytes out = output(task_.bytes() * comm_.size);
        memmove(piece(out, 0).data(), task_.in, task_.bytes());
        gather_pieces(out);
    }

    void reduce_scatter() {
        std::vector<char> values(task_.bytes() * comm_.size);
        reduce_pieces(values);
        deliver(piece(values, 0), output(task_.bytes()));
    }

    void all_reduce() {
        const Bytes out = output(task_.bytes());
        reduce_pieces(out);
        deliver(piece(out, 0), piece(out, 0));
        gather_pieces(out);
    }

  private:
    Bytes output(size_t size) const { return {static_cast<char*>(task_.out), size}; }

    /// The share of the rank `back` places before this one.
    Bytes piece(Bytes all, int back) const {
        const size_t owner = (comm_.rank + comm_.size - back) % comm_.size, count = all.size() / element_;
        const size_t begin = count * owner / comm_.size, end = count * (owner + 1) / comm_.size;
        return all.subspan(begin * element_, (end - begin) * element_);
    }

    void contribute(Bytes values) const {
        memmove(values.data(), task_.in, values.size());
        if (!task_.factor) return;
        const void* factor = task_.factor->address != nullptr ? task_.factor->address : &task_.factor->value;
        multiply(values.data(), values.size() / element_, task_.type, factor);
    }

    void deliver(Bytes reduced, Bytes out) const {
        if (task_.op == ncclAvg) divide(reduced.data(), reduced.size() / element_, task_.type, comm_.size);
        memmove(out.data(), reduced.data(), reduced.size());
    }

    void reduce_pieces(Bytes values) {
        contribute(values);
        for (int back = 1; back < comm_.size; ++back) {
            step_reducing(piece(values, back), piece(values, back + 1));
        }
    }

    void gather_pieces(Bytes values) {
        for (int back = 0; back < comm_.size - 1; ++back) {
            step(piece(values, back), piece(values, back + 1));
        }
    }

    void step_reducing(std::optional<Bytes> out, Bytes into) {
        std::vector<char> received(into.size());
        step(out, received);
        reduce(into.data(), received.data(), into.size() / element_, task_.type, task_.op);
    }

    void step(std::optional<Bytes> out, std::optional<Bytes> in) {
        std::vector<Transfer> transfers;
        if (out) transfers.push_back(Transfer::send(comm_.ring.to[comm_.next()], out->data(), out->size()));
        if (in) {
            Socket& previous = comm_.ring.from[comm_.previous()];
            transfers.push_back(Transfer::receive(previous, in->data(), in->size(), Transfer::Excess::drop));
        }
        Transfer::run(comm_, transfers);
    }

    ncclComm& comm_;
    const Task& task_;
    const size_t element_;
};

}  // namespace

void run_collective(ncclComm& comm, const Task& task) {
    constexpr std::array algorithms = {&Collective::broadcast, &Collective::reduce_to_root,
                                       &Collective::all_gather, &Collective::reduce_scatter,
                                       &Collective::all_reduce};
    (Collective(comm, task).*algorithms[static_cast<size_t>(task.function)])();
}

}  // namespace standin
