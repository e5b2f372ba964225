#include "isolation/init/task.hpp"

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "isolation/init/command.hpp"
#include "isolation/init/files.hpp"
#include "isolation/init/folders.hpp"

namespace pinfold::init {
namespace {

Event run(int channel, const Request& request, std::vector<base::Fd> fds, const Context& context) {
  if (const auto* spawn = std::get_if<Spawn>(&request))
    return run_command(channel, *spawn, std::move(fds), context);
  if (const auto* trial = std::get_if<TryLocation>(&request)) {
    enter_for("", trial->location, context);
    return Transferred{};
  }
  if (fds.size() != 1) throw base::Failure(EMFILE, "receive the task's descriptor");
  const int data = fds[0].get();
  if (const auto* read = std::get_if<ReadFile>(&request))
    return read->folder ? read_folder(channel, *read, data, context) : read_file(*read, data, context);
  if (const auto* write = std::get_if<WriteFile>(&request))
    return write->folder ? write_folder(channel, *write, data, context)
                         : write_file(channel, *write, data, context);
  throw base::Failure(base::Cause::kInternal, "init was sent a request that is no task");
}

}  // namespace

void send_event(int channel, const Event& event, const std::vector<int>& fds) {
  try {
    base::send_packet(channel, base::encode(event), fds);
  } catch (const base::Failure& failure) {
    base::log_error(failure.what());  // The supervisor's own deadline covers a message that never comes.
  }
}

void run_task(int channel, const Request& request, std::vector<base::Fd> fds, const Context& context) {
  try {
    send_event(channel, run(channel, request, std::move(fds), context));
  } catch (const std::exception&) {
    send_event(channel, base::current_fault());
  }
}

}  // namespace pinfold::init
