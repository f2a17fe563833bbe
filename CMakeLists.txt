cmake_minimum_required(VERSION 3.20)
project(tokexp LANGUAGES CXX)

option(TOKEXP_WERROR "Treat compiler warnings as errors" OFF)
set(TOKEXP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS native/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/native/bindings/[^/]+$")
add_library(tokexp_core STATIC ${core_sources})
target_include_directories(tokexp_core PUBLIC native)
# Fused multiply-add would make quantized cells depend on the processor.
target_compile_options(tokexp_core PUBLIC -Wall -Wextra -Wpedantic -Wshadow -ffp-contract=off)
if(TOKEXP_WERROR)
  target_compile_options(tokexp_core PUBLIC -Werror)
endif()
if(TOKEXP_SANITIZE)
  target_compile_options(tokexp_core PUBLIC -g -O1 -fno-omit-frame-pointer -fsanitize=${TOKEXP_SANITIZE}
                                            -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  target_link_options(tokexp_core PUBLIC -fsanitize=${TOKEXP_SANITIZE})
endif()

# Without OpenMP (Apple's compiler) everything still builds, and runs report one thread.
find_package(OpenMP)
if(OpenMP_CXX_FOUND)
  target_link_libraries(tokexp_core PUBLIC OpenMP::OpenMP_CXX)
endif()

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  # Each file in native/bindings is one module of tokexp._native.
  file(GLOB bindings CONFIGURE_DEPENDS native/bindings/*.cpp)
  foreach(binding ${bindings})
    get_filename_component(name ${binding} NAME_WE)
    pybind11_add_module(${name} NO_EXTRAS ${binding})
    target_link_libraries(${name} PRIVATE tokexp_core)
    if(NOT TOKEXP_SANITIZE)
      target_compile_options(${name} PRIVATE -O1)  # bindings hold no hot code, and dominate the build time
    endif()
    install(TARGETS ${name} DESTINATION tokexp/_native)
  endforeach()
endif()
