# In your project: add_subdirectory(this folder), and link your target to `variform`.
cmake_minimum_required(VERSION 3.13)
project(variform C)

find_package(Threads REQUIRED)
add_library(variform STATIC variform.c)
target_compile_features(variform PUBLIC c_std_99)
target_include_directories(variform PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(variform PUBLIC Threads::Threads)
set_target_properties(variform PROPERTIES POSITION_INDEPENDENT_CODE ON)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  add_executable(example example.c)
  target_link_libraries(example PRIVATE variform)
endif()
