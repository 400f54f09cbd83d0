#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "evidence/stack.h"

struct Dwfl;
struct Dwfl_Module;

namespace nccl_diag {

/// A symbol as people know it: demangled, without return type, template arguments, parameters or suffixes.
std::string plain_function_name(const std::string& symbol);

/// The frames at each of these addresses within an ELF file, inlined ones included. It may block: call it in
/// a Child.
std::vector<Frames> frames_in_file(const std::string& path, const std::vector<std::uint64_t>& addresses);

/// Names the addresses of one process.
class Symbols {
  public:
    explicit Symbols(Dwfl* session) : session_(session) {}

    /// Only the module, and as the function "MODULE+0xOFFSET". It reads no file.
    Frame unnamed_frame_at(std::uint64_t address) const;

    /// The module, and the function if the module's symbol table has it.
    const Frame& frame_at(std::uint64_t address);

    /// `frame` with its source line, then the functions inlined into it. None without debugging information.
    std::vector<Frame> source_frames_at(std::uint64_t address, Frame frame);

    std::optional<std::uint64_t> function_start(std::uint64_t address);

  private:
    struct Symbol {
        std::uint64_t start;
        std::uint64_t size;
        const char* name;
    };

    const Symbol* symbol_at(std::uint64_t address);

    Dwfl* session_;
    std::map<Dwfl_Module*, std::vector<Symbol>> tables_;
    std::map<std::uint64_t, Frame> named_;
};

}  // namespace nccl_diag
