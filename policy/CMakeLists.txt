add_library(pinfold_policy STATIC deadline.cpp plan.cpp policy.cpp validate.cpp)
target_link_libraries(pinfold_policy PUBLIC pinfold_api pinfold_base PRIVATE fmt::fmt-header-only)
