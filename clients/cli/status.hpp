// `pinfold status`.
#pragma once

#include "pinfold/client.hpp"

namespace pinfold::cli {

struct StatusOptions {
  bool json = false;
  bool watch = false;
};

int show_status(const ClientOptions& where, StatusOptions options);

}  // namespace pinfold::cli
