pinfold_layer(activity.cpp backing.cpp change_place.cpp change_text.cpp changes_link.cpp counters.cpp disk_budget.cpp
              disk_meter.cpp disk_notices.cpp egress.cpp engine_limits.cpp helper_link.cpp host_writer.cpp images_link.cpp
              init_link.cpp layer_store.cpp lease.cpp meter_link.cpp pool.cpp recording.cpp registry.cpp safeguards.cpp sandbox.cpp
              sandbox_files.cpp sandbox_network.cpp sandbox_records.cpp stage.cpp totals.cpp)
