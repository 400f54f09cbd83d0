#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace nccl_diag {

/// A JSON value, light enough to include anywhere. What is missing or of another type reads as empty.
class Document {
  public:
    Document();
    Document(bool value);
    Document(double value);
    template <typename Integer>
    requires std::is_integral_v<Integer> Document(Integer value) : Document(static_cast<double>(value)) {}
    Document(std::string value);
    Document(const char* value);
    Document(const std::vector<std::string>& values);
    Document(const Document& other);
    Document(Document&& other) noexcept;
    Document& operator=(const Document& other);
    Document& operator=(Document&& other) noexcept;
    ~Document();

    static Document list();
    static Document object(std::initializer_list<std::pair<const char*, Document>> members = {});
    /// Nothing if it is not JSON, or is nested more than 32 deep.
    static std::optional<Document> parse(std::string_view json);

    /// Adds a member that the object does not have yet.
    Document& add(std::string key, Document value);
    Document& push(Document value);

    bool known() const { return kind_ != Kind::null; }
    double number() const { return number_; }
    long long integer() const;
    const std::string& text() const { return text_; }
    const Document& operator[](std::string_view key) const;
    /// A list's items, or an object's values in the order of keys().
    const std::vector<Document>& items() const { return items_; }
    const std::vector<std::string>& keys() const { return keys_; }

    /// One line of ASCII, with its line end.
    std::string json() const;

  private:
    enum class Kind { null, boolean, number, text, list, object };
    struct Builder;

    void write(std::string& out) const;

    Kind kind_ = Kind::null;
    double number_ = 0;
    std::string text_;
    std::vector<Document> items_;
    std::vector<std::string> keys_;
};

}  // namespace nccl_diag
