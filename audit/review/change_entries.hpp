// The log's entries about change sets.
#pragma once

#include <string>

#include "audit/review/entries.hpp"

namespace pinfold::admin {

/// The record's type, or the method of the call that it is about, if that starts with "changes.".
std::string change_method_of(const Json& entry);
/// Whether it is an apply or an undo, which write to the host.
bool writes_changes(std::string_view method);
/// The id of the change set that the entry is about, or that its command made.
std::string change_set_of(const Json& entry);
/// For an entry that has a change method.
std::string change_subject_of(const Json& entry);
/// For one of its `files`: the change, the path, and the hashes before and after.
std::string describe_change(const Json& file);

}  // namespace pinfold::admin
