pinfold_layer(backing.cpp counters.cpp egress.cpp engine_limits.cpp helper_link.cpp init_link.cpp lease.cpp pool.cpp
              registry.cpp safeguards.cpp sandbox.cpp)
