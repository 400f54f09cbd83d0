#pragma once

#include <map>
#include <memory>
#include <string>

#include "util/fields.h"

namespace nccl_diag {

/// A process's variables. Copies share them until one is changed, since a job's ranks mostly have the same.
class SharedVariables {
  public:
    using Map = std::map<std::string, std::string>;
    using key_type = std::string;

    SharedVariables() = default;
    SharedVariables(Map variables)  // NOLINT(google-explicit-constructor)
        : shared_(std::make_shared<Map>(std::move(variables))) {}
    SharedVariables(std::initializer_list<Map::value_type> variables) : SharedVariables(Map(variables)) {}

    const Map& all() const {
        static const Map none;
        return shared_ ? *shared_ : none;
    }
    auto begin() const { return all().begin(); }
    auto end() const { return all().end(); }
    auto find(const std::string& name) const { return all().find(name); }
    const std::string& at(const std::string& name) const { return all().at(name); }
    bool contains(const std::string& name) const { return all().contains(name); }
    std::size_t size() const { return all().size(); }
    bool empty() const { return all().empty(); }

    /// This copy's own, until it is next copied.
    Map& edit() {
        if (shared_.use_count() != 1) shared_ = std::make_shared<Map>(all());
        return *shared_;
    }
    std::string& operator[](const std::string& name) { return edit()[name]; }
    void clear() { shared_.reset(); }

    bool operator==(const SharedVariables& other) const {
        return shared_ == other.shared_ || all() == other.all();
    }

  private:
    std::shared_ptr<Map> shared_;
};

/// It is saved and sent as a map is.
template <>
inline constexpr bool is_a<SharedVariables, std::map> = true;

}  // namespace nccl_diag
