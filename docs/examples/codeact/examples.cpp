// Four CodeAct loops: codeact-examples csv|report|weather|repair [BACKEND]
//
// The model here is a script, which fixes only the order of the steps. The code really runs, and each answer
// comes from it.
#include <iostream>

#include <nlohmann/json.hpp>

#include "pinfold/client.hpp"

namespace {

using nlohmann::json;
using namespace pinfold;

std::string python(const std::string& code) {
  return json{{"type", "code"}, {"language", "python"}, {"code", code}}.dump();
}

/// Gives these replies in turn. After them, its answer is the last line that it was sent.
Model scripted(std::vector<std::string> replies) {
  return [replies = std::move(replies)](const std::vector<Message>& messages) {
    const std::size_t turn = (messages.size() - 2) / 2;
    if (turn < replies.size()) return replies[turn];
    const std::string& feedback = messages.back().content;
    const std::size_t start = feedback.rfind('\n', feedback.size() - 2) + 1;
    return json{{"type", "final"}, {"output", feedback.substr(start, feedback.size() - start - 1)}}.dump();
  };
}

/// The built-in policy asks about each native command. A real host would ask its user.
bool approve(const ApprovalRequest& /*question*/) { return true; }

void run(Client& client, const CodeActRequest& request, const Model& model) {
  const auto show = [](const CodeActEvent& event) {
    if (event.type == "tool.call") std::cout << event.tool << ' ' << event.text << '\n';
    if (event.text.starts_with("CODE_ERROR")) std::cout << event.text;
  };
  const CodeActResult result = client.codeact(request, model, {show, approve});
  if (!result.output) throw std::runtime_error(result.error.value_or(""));
  std::cout << name_of(result.status) << " at step " << result.steps << ": " << *result.output << '\n';
}

void csv(Client& client, Backend backend) {
  run(client,
      {.task = "Write a CSV file and a script that sums it, run that, and read its report.",
       .react = true,
       .place = {.backend = backend}},
      scripted({python(R"(from pathlib import Path
Path("items.csv").write_text("item,count\na,3\nb,4\nc,5\n")
Path("total.py").write_text("""import csv, json
rows = list(csv.DictReader(open("items.csv")))
json.dump({"rows": len(rows), "total": sum(int(row["count"]) for row in rows)}, open("report.json", "w"))
"""))"),
                python("import subprocess, sys\nsubprocess.check_call([sys.executable, 'total.py'])"),
                python("print(open('report.json').read())")}));
}

void report(Client& client, Backend backend) {
  const std::string box = client.create_sandbox({.backend = backend}, {.on_approval = approve}).id;
  Artifact artifact;
  const Tool publish{"publish", "Publishes a workspace file",
                     R"({"properties": {"path": {"type": "string"}}, "required": ["path"]})",
                     [&](const std::string& arguments) {
                       artifact = client.publish_artifact(box, json::parse(arguments)["path"]);
                       return json{{"name", artifact.name}, {"bytes", artifact.bytes}}.dump();
                     }};
  run(client,
      {.task = "Publish a report on the times 12, 15 and 21.", .tools = {publish}, .place = {.sandbox = box}},
      scripted({python(R"(import statistics
with open("report.md", "w") as file:
    print("The mean time is", statistics.mean([12, 15, 21]), file=file)
return publish(path="report.md"))")}));
  client.close_sandbox(box);
  std::cout << client.read_artifact(artifact.id);
}

void weather(Client& client, Backend backend) {
  const Tool tool{
      "queryWeather", "A city's temperature, from a made-up table",
      R"({"properties": {"location": {"type": "string"}}, "required": ["location"]})",
      [](const std::string& arguments) {
        const json celsius{{"Beijing", 21}, {"Oslo", 9}, {"Lima", 24}};
        return json{{"celsius", celsius.at(json::parse(arguments)["location"].get<std::string>())}}.dump();
      }};
  for (const bool react : {false, true}) {
    run(client,
        {.task = "Which is warmest: Beijing, Oslo or Lima?",
         .tools = {tool},
         .react = react,
         .place = {.backend = backend}},
        scripted({python(
            R"(celsius = {city: queryWeather(location=city)["celsius"] for city in ["Beijing", "Oslo", "Lima"]}
print(max(celsius, key=celsius.get), "is warmest", end=""))")}));
  }
}

void repair(Client& client, Backend backend) {
  run(client, {.task = "Add up 3, 4 and 5.", .place = {.backend = backend}},
      scripted({python("counts = '3,4,5'.split(',')\nsum(counts)"),
                python("counts = '3,4,5'.split(',')\nsum(map(int, counts))")}));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(Client&, Backend)> examples{
      {"csv", csv}, {"report", report}, {"weather", weather}, {"repair", repair}};
  const auto backend = from_name<Backend>(argc > 2 ? argv[2] : "namespace");
  if (argc < 2 || !examples.contains(argv[1]) || !backend)
    throw std::runtime_error("usage: codeact-examples csv|report|weather|repair [BACKEND]");
  Client client({.program_dir = PROGRAM_DIR});
  const auto example = examples.at(argv[1]);
  example(client, *backend);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
