#pragma once

#include <string>

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "base/locations.hpp"

namespace pinfold::test {

/// Checks a RapidCheck property with a fixed seed, unless RC_PARAMS says otherwise.
template <class Property>
void for_all(Property property) {
  if (!base::environment_value("RC_PARAMS")) ::setenv("RC_PARAMS", "seed=20 max_success=1000", 1);
  EXPECT_TRUE(rc::check(property));
}

}  // namespace pinfold::test
