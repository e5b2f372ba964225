// Real tools, unchanged, in the default sandbox.
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

struct Work {
  const char* name;
  /// Which `./dev test` installs.
  const char* needs;
  const char* script;
  const char* prints;
};

void PrintTo(const Work& work, std::ostream* out) { *out << work.name; }

class RealWork : public Served, public ::testing::WithParamInterface<Work> {};

TEST_P(RealWork, RunsUnchanged) {
  NEEDS(fs::exists(GetParam().needs), GetParam().needs);
  const Json result = exec(std::string("set -e\n") + GetParam().script);
  EXPECT_THAT(result, has({{"exit_code", 0}, {"limits_hit", Json::array()}}))
      << result["body"].get<std::string>();
  EXPECT_THAT(out(result), HasSubstr(GetParam().prints));
}

INSTANTIATE_TEST_SUITE_P(
    Of, RealWork,
    ::testing::Values(
        Work{"Pytest", "/usr/lib/python3/dist-packages/pytest", R"sh(cat >test_a.py <<'E'
import subprocess
def test_a(tmp_path, capfd):
    subprocess.run(["pwd"], cwd=tmp_path)
    assert str(tmp_path) in capfd.readouterr().out
E
/usr/bin/python3 -m pytest -q)sh",
             "1 passed"},
        Work{"PipInAVenv", "/usr/share/python-wheels", R"sh(/usr/bin/python3 -m venv env
mkdir a-1.dist-info; echo 'print(6 * 7)' >a.py; cd a-1.dist-info; touch RECORD
printf 'Metadata-Version: 2.1\nName: a\nVersion: 1\n' >METADATA; printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' >WHEEL; cd ..
env/bin/python -m zipfile -c a-1-py3-none-any.whl a.py a-1.dist-info; rm a.py
env/bin/pip -q install --no-index ./*.whl; env/bin/python -m a)sh",
             "42"},
        Work{"NumpyAndMatplotlib", "/usr/lib/python3/dist-packages/matplotlib", R"sh(/usr/bin/python3 -c '
import numpy, matplotlib.pyplot as plot
plot.plot(numpy.linalg.eigvalsh(numpy.eye(200))); plot.savefig("a.png")'; head -c 4 a.png | tail -c 3)sh",
             "PNG"},
        Work{
            "Cmake", "/usr/bin/cmake",
            R"sh(printf 'cmake_minimum_required(VERSION 3.20)\nproject(a C)\nadd_executable(a a.c)' >CMakeLists.txt
printf '#include <stdio.h>\nint main() { printf("is %%d", 6 * 7); }' >a.c; cmake -G Ninja -B b; ninja -C b; b/a)sh",
            "is 42"},
        Work{"Cargo", "/usr/bin/cargo", "cargo new -q a; cd a; cargo run -q --offline", "Hello, world!"},
        Work{"Java", "/usr/bin/javac",
             "echo 'class A { public static void main(String[] a) { System.out.print(6 * 7); } }' >A.java; "
             "javac A.java; java A",
             "42"},
        Work{"NpmTest", "/usr/bin/npm", R"sh(echo '{"scripts": {"test": "node a.js"}}' >package.json
echo 'require("node:test")("adds", () => require("assert").equal(1 + 1, 2))' >a.js; npm test)sh",
             "pass 1"},
        Work{"Gdb", "/usr/bin/gdb",
             "printf 'int main() {\\n int n = 42;\\n return n - 42; }' >a.c; cc -g a.c; gdb -batch -ex "
             "'break main' "
             "-ex run -ex next -ex 'print n' a.out",
             "$1 = 42"},
        Work{"Strace", "/usr/bin/strace", "strace -f -e trace=execve -o /dev/stdout sh -c '/bin/true; :'",
             "execve(\"/bin/true\""},
        Work{"Chromium", "/usr/bin/chromium", R"sh(echo '<script>document.write(6 * 7, "!")</script>' >a.html
chromium --headless --no-sandbox --disable-gpu --dump-dom a.html)sh",
             "42!"}),
    ::testing::PrintToStringParamName());

}  // namespace
}  // namespace pinfold::test
