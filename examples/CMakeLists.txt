find_package(nlohmann_json REQUIRED)

add_executable(demo demo/main.cpp demo/fused.cpp demo/gpt2.cpp)
target_link_libraries(demo PRIVATE qfuse::qfuse nlohmann_json::nlohmann_json Threads::Threads)

add_executable(example_layer layer.cpp)
target_link_libraries(example_layer PRIVATE qfuse::qfuse)

add_executable(example_cann cann.cpp)
target_link_libraries(example_cann PRIVATE qfuse::cann)

add_executable(example_cann_mlp cann_mlp.cpp)
target_link_libraries(example_cann_mlp PRIVATE qfuse::cann Threads::Threads)
set_target_properties(example_cann example_cann_mlp PROPERTIES CXX_STANDARD 11)
