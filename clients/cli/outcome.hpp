// How a command's result is told to a shell and to a person.
#pragma once

#include <string>

#include "pinfold/result.hpp"

namespace pinfold::cli {

inline constexpr int kSignalBase = 128;

/// As a shell would give it. `own_signal` is the one that made us cancel it.
int exit_code_of(const ExecResult& result, int own_signal = 0);
/// Says on stderr what the exit code alone would not.
void explain(const ExecResult& result, const std::string& program);

}  // namespace pinfold::cli
