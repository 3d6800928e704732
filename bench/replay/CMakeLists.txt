add_executable(plait-replay main.cpp)
target_include_directories(plait-replay PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(plait-replay PRIVATE plait::plait CLI11::CLI11 nlohmann_json::nlohmann_json)
