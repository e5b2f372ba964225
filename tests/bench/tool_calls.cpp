// tool-calls SOCKET CODE: runs that Python with a tool that returns its arguments, and prints its result.
#include <iostream>

#include "pinfold/client.hpp"

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: tool-calls SOCKET CODE");
  const pinfold::Tool echo{
      "echo", "",
      R"({"type": "object", "properties": {"location": {"type": "string"}}, "required": ["location"]})",
      [](const std::string& arguments) { return arguments; }};
  const pinfold::ExecResult result =
      pinfold::Client({.socket = argv[1]})
          .exec({.code = argv[2], .tools = {echo}, .max_tool_calls = 1'000'000});
  if (!result.result) throw std::runtime_error(result.body);
  std::cout << *result.result << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
