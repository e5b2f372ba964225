pinfold_may_include(audit base isolation monitor policy protocol supervisor)

# What is pure in the supervisor, for the tests to link too.
add_library(pinfold_output STATIC output/body.cpp output/capture.cpp output/plain_text.cpp output/signs.cpp)
target_link_libraries(pinfold_output PUBLIC pinfold_api pinfold_sha256 PRIVATE fmt::fmt-header-only)

add_library(pinfold_codeact STATIC codeact/dialogue.cpp codeact/schema.cpp)
target_link_libraries(pinfold_codeact PUBLIC pinfold_api pinfold_base PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json pinfold_re2)
target_include_directories(pinfold_codeact SYSTEM PRIVATE ${valijson_INCLUDE})
target_compile_options(pinfold_codeact PRIVATE $<$<CONFIG:Release>:-O1> $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

# All but the log's writer, which the benchmark replaces to measure its cost.
add_library(pinfold_supervisor OBJECT
  artifacts/store.cpp
  audit/records.cpp
  codeact/agent_loop.cpp codeact/channel.cpp codeact/code_report.cpp codeact/code_run.cpp codeact/contexts.cpp
  codeact/tools.cpp
  exec/approvals.cpp exec/confirmation.cpp exec/creation.cpp exec/detached.cpp
  exec/execution.cpp exec/job.cpp exec/output_pump.cpp exec/queue.cpp exec/report.cpp exec/spawn.cpp exec/stdin_feed.cpp
  exec/blame.cpp exec/transfer.cpp exec/uploads.cpp
  loop/loop.cpp
  rpc/connection.cpp rpc/detached_methods.cpp rpc/exec_json.cpp rpc/exec_methods.cpp rpc/file_methods.cpp rpc/json.cpp rpc/methods.cpp
  rpc/params.cpp rpc/pending.cpp rpc/sandbox_methods.cpp rpc/server.cpp rpc/server_methods.cpp rpc/session.cpp
  sandboxes/counters.cpp sandboxes/egress.cpp sandboxes/helper_link.cpp sandboxes/init_link.cpp sandboxes/lasting.cpp
  sandboxes/registry.cpp sandboxes/safeguards.cpp sandboxes/sandbox.cpp sandboxes/stock.cpp
  status/metrics.cpp
  confine.cpp serve.cpp)
target_link_libraries(pinfold_supervisor PUBLIC pinfold_output pinfold_codeact pinfold_policy pinfold_audit Boost::headers
                      pinfold_confinement fmt::fmt-header-only nlohmann_json::nlohmann_json)
# GCC 12 takes Asio's recycling of coroutine frames for a mismatched delete.
target_compile_definitions(pinfold_supervisor PUBLIC
                           BOOST_ASIO_DISABLE_THREADS BOOST_ASIO_DISABLE_AWAITABLE_FRAME_RECYCLING)
# And it warns of a lambda in a coroutine's frame, if that is not in the main file, as in a unity build.
target_compile_options(pinfold_supervisor PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_precompile_headers(pinfold_supervisor PRIVATE
                          <utility> <boost/asio/awaitable.hpp> <fmt/format.h> <nlohmann/json.hpp>)
pinfold_embed(pinfold_supervisor codeact/loader.js codeact/loader.py)
add_library(pinfold_log OBJECT audit/log.cpp)
target_link_libraries(pinfold_log PRIVATE pinfold_supervisor)
add_executable(pinfold-supervisor main.cpp)
target_link_libraries(pinfold-supervisor PRIVATE pinfold_supervisor pinfold_log)
pinfold_starts_fast(pinfold-supervisor)

pinfold_has_heavy_headers(pinfold_output)
pinfold_has_heavy_headers(pinfold_codeact)
pinfold_has_heavy_headers(pinfold_supervisor)
