# What is pure in the supervisor, for the tests to link too.
add_library(pinfold_output STATIC output/body.cpp output/capture.cpp output/plain_text.cpp output/sha256.cpp)
target_link_libraries(pinfold_output PUBLIC pinfold_api pinfold_base PRIVATE OpenSSL::Crypto fmt::fmt-header-only)

add_executable(pinfold-supervisor
  artifacts/store.cpp
  exec/execution.cpp exec/job.cpp exec/output_pump.cpp exec/queue.cpp exec/report.cpp exec/stdin_feed.cpp
  exec/transfer.cpp
  loop/loop.cpp
  rpc/connection.cpp rpc/exec_json.cpp rpc/exec_methods.cpp rpc/file_methods.cpp rpc/json.cpp rpc/methods.cpp
  rpc/params.cpp rpc/pending.cpp rpc/sandbox_methods.cpp rpc/server.cpp rpc/session.cpp
  sandboxes/counters.cpp sandboxes/helper_link.cpp sandboxes/init_link.cpp sandboxes/lasting.cpp
  sandboxes/registry.cpp sandboxes/sandbox.cpp
  confine.cpp main.cpp)
target_link_libraries(pinfold-supervisor PRIVATE pinfold_output pinfold_policy Boost::headers OpenSSL::Crypto
                      PkgConfig::cap PkgConfig::seccomp fmt::fmt-header-only nlohmann_json::nlohmann_json)
# GCC 12 takes Asio's recycling of coroutine frames for a mismatched delete.
target_compile_definitions(pinfold-supervisor PRIVATE
                           BOOST_ASIO_DISABLE_THREADS BOOST_ASIO_DISABLE_AWAITABLE_FRAME_RECYCLING)
target_precompile_headers(pinfold-supervisor PRIVATE
                          <utility> <boost/asio/awaitable.hpp> <fmt/format.h> <nlohmann/json.hpp>)
pinfold_starts_fast(pinfold-supervisor)

add_executable(pinfold-monitor monitor/helper.cpp monitor/listener.cpp monitor/main.cpp monitor/options.cpp
               monitor/run_dir.cpp monitor/state.cpp)
target_link_libraries(pinfold-monitor PRIVATE pinfold_policy pinfold_boost_process)
pinfold_starts_fast(pinfold-monitor)

pinfold_has_heavy_headers(pinfold_output)
pinfold_has_heavy_headers(pinfold-supervisor)
pinfold_has_heavy_headers(pinfold-monitor)
