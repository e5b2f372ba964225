// Short runs of tests/soak; `./dev soak` has the long ones.
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

void soak(std::vector<std::string> words) {
  const std::string script = PINFOLD_SOURCE_DIR "/tests/soak/main.py";
  words.insert(words.begin(), {"/usr/bin/python3", "-B", script, "--pinfold", program()});
  const Finished done = run({.argv = words, .env = {"PATH=/usr/local/bin:/usr/bin"}});
  EXPECT_EQ(done.code, 0) << done.out << done.err;
}

TEST(Soak, MixedCommandsFromManyClientsLoseNothingAndLeaveNothing) {
  soak({"--only=load", "--commands=1200", "--batches=2"});
}

TEST(Soak, KillingAnyPartUnderLoadRepeatsNothingLosesNoRecordAndLeavesNothing) {
  NEEDS_DOCKER();
  soak({"--only=kills", "--kills=12"});
}

}  // namespace
}  // namespace pinfold::test
