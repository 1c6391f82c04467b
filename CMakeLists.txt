cmake_minimum_required(VERSION 3.20)
project(widelimit LANGUAGES CXX)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/setup_helpers")
include(CompilerFlags)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS cpp/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${sources})
target_include_directories(_core PRIVATE cpp)
target_link_libraries(_core PRIVATE Threads::Threads)
widelimit_set_flags(_core)

install(TARGETS _core DESTINATION widelimit)
# The GPU back end compiles the same formulas at run time.
install(DIRECTORY cpp/formulas DESTINATION widelimit)
