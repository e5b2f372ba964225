// Change sets as callers see them: on the wire, and in a command's body.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "isolation/changes_messages.hpp"
#include "pinfold/result.hpp"

namespace pinfold::supervisor {

/// Takes the middle out of a long text, for a message.
std::string shortened(const std::string& text);

/// A path as a caller gave it, by the name that a set has for it. The empty name is the whole workspace.
/// `workspace_names` are the absolute paths by which the caller may know that, with the real one first.
std::string path_in_set(const std::string& given, const std::vector<std::string>& workspace_names);

Changes changes_of(const changes::Summary& set);
ChangeSetInfo info_of(const changes::Summary& set);
ChangedFile changed_file(const changes::File& file);

/// A few lines for a body, which count `files` and name the first of them. Git's own files are only counted.
std::string describe_files(const std::vector<changes::File>& files);
/// The body's line on a set: its id and its state.
std::string describe_set(const changes::Summary& set);

}  // namespace pinfold::supervisor
