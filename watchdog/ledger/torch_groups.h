#pragma once

#include <optional>

#include "ledger/python_reader.h"

namespace nccl_diag::ledger {

/// Reads the tables in which PyTorch's Python code keeps its process groups.
class TorchGroups {
  public:
    using Address = PythonReader::Address;

    /// Finds the tables, and the group that is in use, through the innermost frames of a thread.
    TorchGroups(const PythonReader& python, Address thread) : python_(python) {
        int frames_left = 12;
        python.for_each_frame(thread, [&](Address frame, Address code) {
            char buffer[512];
            const std::string_view file = python.file_of(code, buffer);
            if (file.find("/torch/distributed/") != std::string_view::npos) look_at(frame, file);
            return (argument_ == 0 || module_ == 0) && --frames_left > 0;
        });
        if (module_ == 0) return;
        names_ = python.item_named(module_, "_pg_names");
        ranks_ = python.item_named(module_, "_pg_group_ranks");
    }

    /// Calls `visit(name, ranks)` for each group of which the process is a member. `name` is a str, and
    /// `ranks` a dict whose keys are job-wide ranks.
    template <typename Visit>
    void for_each_group(Visit visit) const {
        python_.for_each_item(names_, [&](Address group, Address name) {
            visit(name, python_.item_of(ranks_, group));
            return true;
        });
    }

    /// The name of the group that the thread is making or calling. PyTorch numbers its groups, and the
    /// default one is "0". Empty if that is not known.
    std::string_view name_in_use(std::span<char> buffer) const {
        if (argument_ == 0) return {};
        if (python_.is_a(argument_, "NoneType")) return "0";
        return python_.text(python_.is_a(argument_, "str") ? argument_ : python_.item_of(names_, argument_),
                            buffer);
    }

    /// The job-wide rank that the call names as its source or destination, if it names one.
    std::optional<int> peer() const {
        if (caller_ == 0) return std::nullopt;
        if (const std::optional<int> rank = number_named({"src", "dst"})) return rank;
        const std::optional<int> in_group = number_named({"group_src", "group_dst"});
        std::optional<int> found;
        python_.for_each_item(python_.item_of(ranks_, argument_), [&](Address rank, Address place) {
            if (python_.small_int(place) == in_group) found = python_.small_int(rank);
            return !found;
        });
        return found;
    }

    /// What the program has called the group that the thread is making, such as "mesh_dp".
    std::string_view description(std::span<char> buffer) const {
        const std::string_view text = python_.text(description_, buffer);
        return text == "undefined" || text == "default_pg" ? "" : text;
    }

  private:
    std::optional<int> number_named(std::initializer_list<std::string_view> names) const {
        for (const std::string_view name : names) {
            const Address value = python_.local_named(caller_, name);
            if (value != 0 && python_.is_a(value, "int")) return python_.small_int(value);
        }
        return std::nullopt;
    }

    void look_at(Address frame, std::string_view file) {
        const Address globals = python_.globals_of(frame);
        if (file.ends_with("/distributed_c10d.py")) module_ = globals;
        if (module_ == 0)
            module_ = python_.module_named(python_.module_named(globals, "dist"), "distributed_c10d");
        if (description_ == 0) description_ = python_.local_named(frame, "group_desc");
        if (argument_ == 0) caller_ = frame;
        for (const std::string_view name : {"group", "process_group", "group_name"}) {
            if (argument_ == 0) argument_ = python_.local_named(frame, name);
        }
    }

    const PythonReader& python_;
    Address module_ = 0;  ///< The globals of torch.distributed.distributed_c10d.
    Address names_ = 0;
    Address ranks_ = 0;
    Address argument_ = 0;  ///< A group, its name, or None for the default one.
    Address caller_ = 0;    ///< The frame that has that argument.
    Address description_ = 0;
};

}  // namespace nccl_diag::ledger
