#include "supervisor/sandbox/layer_store.hpp"

#include "supervisor/store/ids.hpp"

// TODO: all of this.
namespace pinfold::supervisor {
LayerStore::LayerStore(Helpers&) {}
std::shared_ptr<Layer> LayerStore::make(std::uint32_t owner) {
  return std::make_shared<Layer>(Layer{std::to_string(owner) + "-" + random_id()});
}
loop::Task<LayerStore::Contents> LayerStore::load() { co_return Contents{}; }
loop::Task<void> LayerStore::put_record(std::string, std::string) { co_return; }
void LayerStore::erase_record(const std::string&) {}
loop::Task<void> LayerStore::sync(Stack) { co_return; }
loop::Task<void> LayerStore::mark_unsynced(Stack) { co_return; }
loop::Task<std::shared_ptr<Layer>> LayerStore::copy(std::shared_ptr<Layer> layer) { co_return layer; }
loop::Task<std::shared_ptr<Layer>> LayerStore::merge(Stack) { co_return nullptr; }
loop::Task<void> LayerStore::flush() { co_return; }
}  // namespace pinfold::supervisor
