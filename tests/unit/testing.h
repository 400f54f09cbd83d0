#pragma once

// Debian 12 has Catch2 v2 and Ubuntu 24.04 has v3.
#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <stdlib.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

inline bool contains(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

/// A folder that lasts as long as the test, in which it spells out the files that it needs.
class TempFolder {
  public:
    TempFolder() : path_(std::filesystem::temp_directory_path() / "nccl-diag-test.XXXXXX") {
        REQUIRE(mkdtemp(path_.data()) != nullptr);
    }
    TempFolder(const TempFolder&) = delete;
    TempFolder& operator=(const TempFolder&) = delete;
    ~TempFolder() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    const std::string& path() const { return path_; }

    /// Creates the folders above `name` too, and returns the file's full path.
    std::string write(const std::string& name, std::string_view content) const {
        const std::filesystem::path file = path_ + "/" + name;
        std::filesystem::create_directories(file.parent_path());
        std::ofstream(file, std::ios::binary) << content;
        return file;
    }

  private:
    std::string path_;
};
